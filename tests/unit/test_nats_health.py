"""When `sidelane up` restarts a NATS server that is running."""

from types import SimpleNamespace

import pytest

from sidelane_cli.local import nats


@pytest.mark.parametrize(
    ("statuses", "free_bytes", "is_listening", "expected"),
    [
        pytest.param([503, 503], 2**30, True, True, id="write error"),
        pytest.param([503, 503], 4096, True, False, id="disk still full"),
        pytest.param([503, 503], 2**30, False, False, id="loading its streams"),
        pytest.param([503, 200, 503], 2**30, True, False, id="transient"),
        pytest.param([None, None], 2**30, True, False, id="slow"),
    ],
)
def test_restart_needs_repeated_failures_and_free_space(
    statuses, free_bytes, is_listening, expected, tmp_path, monkeypatch
):
    responses = iter(statuses)
    monkeypatch.setattr(nats.binaries, "find_nats_server", lambda: tmp_path / "nats-server")
    monkeypatch.setattr(nats, "get_http_status", lambda _: next(responses))
    monkeypatch.setattr(nats.shutil, "disk_usage", lambda _: SimpleNamespace(free=free_bytes))
    monkeypatch.setattr(nats.NatsServer, "_is_ready", lambda _: is_listening)
    child = nats.NatsServer(None, tmp_path, 4222, "password").child

    *earlier_results, result = (child.needs_restart() for _ in statuses)
    assert (any(earlier_results), result) == (False, expected)
