import socket
import subprocess
import sys

from sidelane_cli.local.ports import LOOPBACK, find_free_port


def test_allocated_port_can_be_bound_but_not_allocated_again():
    port = find_free_port()
    script = f"from sidelane_cli.local.ports import find_free_port; print(find_free_port({port}))"
    assert int(subprocess.check_output([sys.executable, "-c", script])) != port
    assert find_free_port(port) != port
    socket.create_server((LOOPBACK, port)).close()


def test_port_with_a_listener_is_not_allocated():
    with socket.create_server((LOOPBACK, 0)) as listener:
        port = listener.getsockname()[1]
        assert find_free_port(port) != port
