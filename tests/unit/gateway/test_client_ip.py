import pytest

from sidelane_gateway.auth.client_ip import get_client_address
from sidelane_gateway.auth.settings import SignInSettings


@pytest.mark.parametrize(
    ("peer", "forwarded_for", "expected"),
    [
        ("192.0.2.1", "198.51.100.1", "192.0.2.1"),
        ("10.0.0.1", None, "10.0.0.1"),
        ("10.0.0.1", "198.51.100.1, 192.0.2.1", "192.0.2.1"),
        ("::ffff:10.0.0.1", "192.0.2.1:51234", "192.0.2.1"),
        ("10.0.0.1", "unknown", "10.0.0.1"),
        ("10.0.0.1", "[2001:db8::1]:443", "2001:db8::/64"),
        ("2001:db8::2", "192.0.2.1", "2001:db8::/64"),
    ],
)
def test_client_cannot_spoof_its_throttling_address(peer, forwarded_for, expected):
    proxies = SignInSettings(trusted_proxies="10.0.0.0/8").proxy_networks
    assert get_client_address(peer, forwarded_for, proxies) == expected


@pytest.mark.parametrize(
    ("peer", "expected"),
    [
        ("127.0.0.1", "192.0.2.1"),
        ("::1", "192.0.2.1"),
        ("10.0.0.1", "10.0.0.1"),
        ("172.16.0.1", "172.16.0.1"),
        ("192.168.0.1", "192.168.0.1"),
        ("fd00::1", "fd00::/64"),
    ],
)
def test_only_loopback_is_a_trusted_proxy_by_default(peer, expected):
    assert get_client_address(peer, "192.0.2.1", SignInSettings().proxy_networks) == expected
