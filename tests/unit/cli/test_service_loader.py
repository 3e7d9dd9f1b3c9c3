import subprocess
import sys

import pytest

# Each costs a process from 3 to 10 MB.
DEFERRED_PACKAGES = {"aiohttp", "authlib", "cel", "cryptography", "jsonschema_rs", "jwt", "uvicorn"}


def list_loaded_packages(services, nats_url="nats://127.0.0.1:4222", then=""):
    script = f"""
import sys
from sidelane_cli.service_loader import load_services
assert list(load_services({services!r}, {{"SIDELANE_NATS_URL": {nats_url!r}}})) == {services!r}
{then}
print(*sys.modules)
"""
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


@pytest.mark.parametrize(
    ("services", "expected"),
    [(["audit", "dispatch", "mcp-proxy", "vault"], set()), (["audit", "gateway"], {"uvicorn"})],
)
def test_services_start_without_the_packages_that_they_may_never_use(services, expected):
    assert list_loaded_packages(services) & DEFERRED_PACKAGES == expected


def test_nats_over_websocket_has_its_transport():
    loaded = list_loaded_packages(["vault"], "wss://127.0.0.1:443, ws://127.0.0.1:80")
    assert "aiohttp" in loaded


def test_hidden_module_can_be_imported_afterwards():
    assert "uvicorn.config" in list_loaded_packages(["vault"], then="import uvicorn")
