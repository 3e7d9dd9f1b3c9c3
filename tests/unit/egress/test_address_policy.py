"""The address policy as a pure function: none of these addresses is resolved or dialled."""

from ipaddress import IPv4Address, IPv6Address, ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidelane_egress import EgressError
from sidelane_egress.address_policy import AddressPolicy, is_public
from sidelane_egress.urls import parse_url

NOT_PUBLIC = """
    0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.0 100.127.255.255 127.0.0.1 127.255.255.254 168.63.129.16
    169.254.169.254 172.16.0.1 172.31.255.255 192.0.0.192 192.0.2.1 192.88.99.1 192.168.1.1
    198.18.0.1 198.19.255.255 198.51.100.1 203.0.113.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 ::127.0.0.1 ::ffff:127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 100::1
    2001::1 2001:db8::1 2002:7f00:1:: 2600::5efe:10.0.0.1 3fff::1 5f00::1 fc00::1 fd00:ec2::254
    fe80::1 fe80::1%eth0 fec0::1 ff02::1
"""
PUBLIC = "1.1.1.1 100.63.255.255 100.128.0.0 172.32.0.1 223.255.255.1 2606:4700::1 64:ff9b::1.1.1.1"
NON_STANDARD_LITERALS = (
    "2130706433 0x7f000001 0x7f.1 0177.0.0.1 127.1 127.0.0.1. 0 1.1.1.01 0X7F.0.0.1 １２７.0.0.1"
)


def is_permitted(allow, url, *resolved):
    _, host, port = parse_url(url)[0].origin
    policy = AddressPolicy(allow)
    try:
        if policy.check_host(host, port) is None:
            policy.filter_addresses(host, port, [ip_address(address) for address in resolved])
    except EgressError as error:
        assert (error.code, error.sent) == ("address_refused", False)
        assert "SIDELANE_EGRESS_ALLOW" in error.message
        return False
    return True


def build_url(address):
    return f"http://[{address}]/" if ":" in address else f"http://{address}/"


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_non_public_address_is_rejected_as_literal_and_via_dns(address):
    assert not is_permitted("", build_url(address))
    assert not is_permitted("", "http://api.test/", address)


@pytest.mark.parametrize("address", PUBLIC.split())
def test_public_address_is_permitted(address):
    assert is_permitted("", build_url(address))
    assert is_permitted("", "http://api.test/", address)


@pytest.mark.parametrize("host", NON_STANDARD_LITERALS.split())
def test_non_standard_ip_literal_is_not_treated_as_a_hostname(host):
    assert not is_permitted("", f"http://{host}/", "1.1.1.1")


def test_userinfo_is_not_treated_as_the_host():
    assert not is_permitted("api.test", "http://api.test@10.0.0.1/")


@pytest.mark.parametrize(
    ("allow", "url", "expected"),
    [
        ("api.test", "http://api.test:81/", True),
        ("API.test.", "http://api.TEST/", True),
        ("bücher.test", "http://xn--bcher-kva.test./", True),
        ("api.test", "http://sub.api.test/", False),
        ("api.test", "http://10.0.0.5/", False),
        ("api.test:443", "https://api.test/", True),
        ("api.test:443", "http://api.test/", False),
        ("10.0.0.5", "http://api.test/", True),
        ("10.0.0.5:81", "http://10.0.0.5:81/", True),
        ("10.0.0.5:81", "http://10.0.0.5:82/", False),
        (" other.test , 10.0.0.1/24,", "http://api.test/", True),
        ("10.0.1.0/24", "http://api.test/", False),
        ("::1", "http://[0:0::1]:81/", True),
        ("[::1]:81", "http://[::1]:81/", True),
        ("[::1]:81", "http://[::1]:82/", False),
        ("fd00::/8", "http://[fd00::5]/", True),
    ],
)
def test_allow_list_permits_only_its_entries(allow, url, expected):
    assert is_permitted(allow, url, "10.0.0.5") is expected


def test_non_permitted_addresses_are_filtered_out():
    private, public = ip_address("10.0.0.1"), ip_address("1.1.1.1")
    assert AddressPolicy("").filter_addresses("api.test", 80, [private, public]) == [public]


@settings(derandomize=True, deadline=None)
@given(st.ip_addresses(v=4))
def test_no_ipv6_form_makes_a_private_address_public(address):
    number = int(address)
    ipv6_forms = [
        number,
        0xFFFF << 32 | number,
        0x64FF9B << 96 | number,
        0x2002 << 112 | number << 80,
    ]
    if not is_public(IPv4Address(number)):
        assert not any(is_public(IPv6Address(form)) for form in ipv6_forms)


@settings(derandomize=True, deadline=None)
@given(st.ip_addresses())
def test_policy_is_at_least_as_strict_as_the_standard_library(address):
    assert address.is_global or not is_public(address)
