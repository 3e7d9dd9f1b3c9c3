import pytest
from pydantic import ValidationError

from sidelane_egress import EgressSettings


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("EGRESS_ALLOW", "api.test,http://api.test", "entry 2 must be a host"),
        ("EGRESS_ALLOW", "*.test", "wildcard"),
        ("EGRESS_ALLOW", "10.0.0.0/33", "entry 1"),
        ("EGRESS_ALLOW", "api.test:port", "entry 1"),
        ("EGRESS_ALLOW", "api.test:70000", "entry 1"),
        ("EGRESS_ALLOW", "10.1", "entry 1"),
        ("EGRESS_ALLOW", "user:hidden@api.test", "entry 1"),
        ("EGRESS_NO_PROXY", ".test", "entry 1"),
        ("EGRESS_PROXY", "socks5://user:hidden@proxy.test", "http or https URL"),
        ("EGRESS_PROXY", "proxy.test:3128", "http or https URL"),
        ("EGRESS_CA_FILE", "no-such-file.pem", "No such file"),
        ("EGRESS_CA_FILE", __file__, "no certificate"),
        ("MAX_RESULT_BYTES", "0", "greater than 0"),
    ],
)
def test_invalid_setting_fails_at_startup_and_names_its_cause(monkeypatch, name, value, cause):
    monkeypatch.setenv(f"SIDELANE_{name}", value)
    with pytest.raises(ValidationError) as caught:
        EgressSettings()
    message = str(caught.value)
    assert name.lower() in message and cause in message and "hidden" not in message


def test_empty_variable_means_the_default(monkeypatch):
    for name in EgressSettings.model_fields:
        monkeypatch.setenv(f"SIDELANE_{name.upper()}", "")
    assert EgressSettings() == EgressSettings.model_construct()


def test_repr_omits_the_proxy_password():
    assert "hidden" not in repr(EgressSettings(egress_proxy="http://user:hidden@proxy.test"))
