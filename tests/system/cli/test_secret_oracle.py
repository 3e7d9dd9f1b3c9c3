"""Secrets are write-only, so an `apply` that stores nothing must not reveal a correct guess."""

import pytest

from tests.harness.forms import make_unique_name

CORRECT_SECRET, WRONG_SECRET = "the-stored-secret", "only-a-guess"


def build_declaration(collection, name, url, secret):
    endpoint = {"name": name, "auth": {"type": "bearer", "token": secret}}
    bodies = {
        "api_connectors": endpoint | {"http_url": url},
        "mcp_servers": endpoint | {"url": url},
        "users": {"username": name, "password": secret},
    }
    return {"collection": collection, "body": bodies[collection]}


@pytest.mark.parametrize("collection", ["api_connectors", "mcp_servers", "users"])
def test_correct_and_wrong_guesses_are_indistinguishable(admin, upstream, collection):
    name = make_unique_name("guessed")

    def apply_secret(secret, *extra_declarations, **options):
        declarations = [
            build_declaration(collection, name, upstream.url, secret),
            *extra_declarations,
        ]
        return admin.post("/apply", json={"declarations": declarations, **options}).json()

    apply_secret(CORRECT_SECRET)
    assert apply_secret(CORRECT_SECRET, dry_run=True) == apply_secret(WRONG_SECRET, dry_run=True)
    invalid_declaration = {"collection": "aliases", "body": {}}
    assert apply_secret(CORRECT_SECRET, invalid_declaration) == apply_secret(
        WRONG_SECRET, invalid_declaration
    )

    assert apply_secret(CORRECT_SECRET)["data"][0]["action"] == "unchanged"
    assert admin.get(f"/{collection}/{name}").json()["version"] == 1
    assert apply_secret(WRONG_SECRET)["data"][0]["action"] == "updated"
    admin.delete(f"/{collection}/{name}").raise_for_status()
