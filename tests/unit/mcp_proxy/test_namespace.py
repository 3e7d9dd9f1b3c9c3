"""The mapping of resource URIs and prompt names is reversible, so servers cannot collide."""

import random

from sidelane_protocols.mcp.namespace import ServerNamespace

NAMESPACE = ServerNamespace(["crm", "docs", "a-b"])
FRAGMENTS = ["sidelane://", "ui://", "sidelane.", "crm", "docs", "x", "/", "__", "_", "file:///"]


def test_every_identifier_resolves_to_its_origin():
    generator = random.Random(1)
    for _ in range(20_000):
        server = generator.choice(NAMESPACE.servers)
        identifier = "".join(generator.choices(FRAGMENTS, k=generator.randrange(6)))
        uri = NAMESPACE.expose_uri(server, identifier)
        assert NAMESPACE.resolve_uri(uri) == (server, identifier)
        assert uri.startswith("ui://") == identifier.startswith("ui://")
        name = NAMESPACE.expose_prompt_name(server, identifier)
        assert NAMESPACE.resolve_prompt_name(name) == (server, identifier)


def test_only_the_first_server_keeps_its_identifiers():
    assert NAMESPACE.expose_uri("crm", "file:///{path}") == "file:///{path}"
    assert NAMESPACE.expose_uri("docs", "file:///{path}") == "sidelane://docs/file:///{path}"
    assert NAMESPACE.expose_uri("docs", "ui://chart/index") == "ui://sidelane.docs/chart/index"
    assert NAMESPACE.expose_prompt_name("crm", "summary") == "summary"
    assert NAMESPACE.expose_prompt_name("docs", "summary") == "docs__summary"


def test_unlisted_server_is_not_resolved():
    assert NAMESPACE.resolve_uri(NAMESPACE.expose_uri("other", "file:///a")) is None
    assert ServerNamespace([]).resolve_uri("file:///a") is None
    assert ServerNamespace([]).resolve_prompt_name("summary") is None
