"""The production file, function, DNS and SSH helpers, against fakes that the tests set up."""

import socket
import threading

import dns.asyncresolver
import dns.message
import dns.rrset
import pytest

from sidelane_forms.lookups.default import DefaultLookups
from tests.harness.forms import build_expression_field


@pytest.fixture
def expression_evaluator(form_resolver, tmp_path):
    """A function from an expression to its field's entry. `forms` and `listed` are readable."""
    directories = [tmp_path / "forms", tmp_path / "listed"]
    for directory in directories:
        directory.mkdir()
    lookups = DefaultLookups(None, None, directories)
    return lambda text: form_resolver(
        build_expression_field("x", text), lookups=lookups
    ).build_report()["fields"][0]


def test_files_are_readable_only_inside_allowed_directories(expression_evaluator, tmp_path):
    (tmp_path / "forms/a.yml").write_text("k: 1")
    (tmp_path / "listed/b.json").write_text('\ufeff{"k": "é"}')
    (tmp_path / "private.yml").write_text("k: 3")
    (tmp_path / "forms/link.yml").symlink_to(tmp_path / "private.yml")
    assert expression_evaluator("fn.fnReadYamlFile('a.yml','.k')")["value"] == 1
    (tmp_path / "forms/a.yml").write_text("k: 22")
    assert expression_evaluator("fn.fnReadYamlFile('a.yml','.k')")["value"] == 22
    assert expression_evaluator(f"fn.fnReadJsonFile('{tmp_path}/listed/b.json')")["value"] == {
        "k": "é"
    }
    for path in ("../private.yml", "link.yml", tmp_path / "private.yml"):
        assert (
            "outside the forms directory"
            in expression_evaluator(f"fn.fnReadYamlFile('{path}')")["error"]
        )
    assert "outside the forms directory" in expression_evaluator("fn.fnLs('..')")["error"]
    assert (
        "not valid JSON: a.yml, line 1"
        in expression_evaluator("fn.fnReadJsonFile('a.yml')")["error"]
    )
    assert "No such file" in expression_evaluator("fn.fnReadYamlFile('gone.yml')")["error"]


def test_directory_is_listed(expression_evaluator, tmp_path):
    (tmp_path / "forms/d").mkdir()
    (tmp_path / "forms/d/a.txt").write_text("abc")
    assert expression_evaluator("fn.fnLs('.')")["value"] == ["d/"]
    assert expression_evaluator("fn.fnLs('.',{recursive:true})")["value"] == ["d/", "d/a.txt"]
    assert expression_evaluator("fn.fnLs('d',{metadata:true})[0].size")["value"] == 3


def test_custom_python_functions_are_callable(expression_evaluator, tmp_path):
    (tmp_path / "forms/functions.py").write_text(
        "from os import getcwd\n"
        "def add(a, b): return a + b\n"
        "async def later(): return (1, 2)\n"
        "def fail(): raise KeyError('a secret')\n"
    )
    assert expression_evaluator("fnc.add(fnc.later()[1], 3)")["value"] == 5
    assert (
        expression_evaluator("fnc.fail()")["error"]
        == "fnc.fail raised KeyError on line 4 of functions.py"
    )
    assert "has no function getcwd" in expression_evaluator("fnc.getcwd()")["error"]


def test_ssh_gets_an_argument_list_and_a_clean_environment(
    expression_evaluator, tmp_path, monkeypatch
):
    executable = tmp_path / "ssh"
    executable.write_text('#!/bin/sh\nprintf "%s\\n" "$@" "[$SIDELANE_ADMIN_KEY]"\nexit 3\n')
    executable.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SIDELANE_ADMIN_KEY", "private")
    lines = expression_evaluator("fn.fnSsh('ann','localhost','uptime -p')")["value"]
    assert lines[-7:] == ["-l", "ann", "--", "localhost", "uptime -p", "[]", "exit(3)"]
    assert "not a plain name" in expression_evaluator("fn.fnSsh('ann','-v','uptime')")["error"]


@pytest.mark.parametrize(
    ("kind", "record", "expected"),
    [
        ("A", "192.0.2.1", "192.0.2.1"),
        ("MX", "10 mail.test.", {"exchange": "mail.test", "priority": 10}),
        ("SRV", "1 2 80 web.test.", {"name": "web.test", "port": 80, "priority": 1, "weight": 2}),
        ("TXT", '"a b"', ["a b"]),
    ],
)
def test_dns_records(expression_evaluator, monkeypatch, kind, record, expected):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        resolver = dns.asyncresolver.Resolver(configure=False)
        resolver.port = server.getsockname()[1]
        resolver.nameservers = ["127.0.0.1"]
        monkeypatch.setattr(dns.asyncresolver, "default_resolver", resolver)

        def handle_query():
            query, client_address = server.recvfrom(4096)
            response = dns.message.make_response(dns.message.from_wire(query))
            response.answer.append(dns.rrset.from_text("host.test.", 60, "IN", kind, record))
            server.sendto(response.to_wire(), client_address)

        threading.Thread(target=handle_query, daemon=True).start()
        assert expression_evaluator(f"fn.fnDnsResolve('host.test','{kind}')")["value"] == [expected]
