import base64
import hmac
import json
import secrets
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from mcp.shared.auth import ProtectedResourceMetadata

from tests.harness.api import assert_created, assert_rejected, call_tool_ok, post_call
from tests.harness.fakes.identity_provider import build_user_claims
from tests.harness.fakes.issuer import AUDIENCE
from tests.harness.mcp_calls import create_record, post_mcp_request
from tests.harness.mcp_sdk import open_official_client
from tests.harness.runs import submit_run, wait_for_run

METADATA_PATH = "/.well-known/oauth-protected-resource"


def encode_segment(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def sign_with_header(issuer, **header):
    claims = jwt.decode(issuer.issue_user_token(), options={"verify_signature": False})
    key = jwt.Key.load(issuer.key, "RS256")
    return jwt.encode(claims, key, "RS256", {"kid": issuer.key_id, **header})


def sign_with_public_key_as_hmac_secret(issuer):
    secret = issuer.key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    header = encode_segment(json.dumps({"alg": "HS256", "kid": issuer.key_id}).encode())
    message = f"{header}.{issuer.issue_user_token().split('.')[1]}"
    return f"{message}.{encode_segment(hmac.digest(secret, message.encode(), 'sha256'))}"


def replace_payload(token, other_token):
    header, _, signature = token.split(".")
    return f"{header}.{other_token.split('.')[1]}.{signature}"


def test_claims_are_bound_values(stack, api, upstream, issuer):
    issuer.declare(api, open_variables=["locale"])
    ada = stack.create_client(issuer.issue_user_token())
    call_tool_ok(ada, variables={"locale": "nl"})
    call_tool_ok(stack.create_client(issuer.issue_user_token("ben", "acct-ben")))

    for name in "account_id", "other":
        assert assert_rejected(post_call(ada, variables={name: "x"}))[0] == f"tool_variables.{name}"
    assert_rejected(post_call(ada, headers={"Sidelane-Tool-Variables": '{"account_id": "x"}'}))
    assert_rejected(post_call(ada, headers={"Sidelane-End-User": "ben"}), 403)
    paths = [request.raw_path for request in upstream.requests]
    assert paths == ["/accounts/acct-ada?locale=nl", "/accounts/acct-ben?locale="]
    assert post_call(ada, headers={"Sidelane-End-User": "ada"}).status_code == 200


def test_issuer_without_variables_accepts_only_open_variables(stack, api, issuer):
    issuer.declare(api, variables={})
    bearer = stack.create_client(issuer.issue_user_token())
    assert "open_variables" in assert_rejected(post_call(bearer, variables={"account_id": "x"}))[1]


def test_token_has_only_the_scope_call_and_the_issuers_policy(stack, api, issuer, start_model):
    issuer.declare(api, policy={"tools": ["alias__*"]})
    bearer, model = stack.create_client(issuer.issue_user_token()), start_model("Hello.")
    turn = {"model": model.name, "input": "Hi"}

    assert bearer.get("/status").json()["scopes"] == ["call"]
    for path in "/audit", "/usage", "/events", "/keys", "/issuers", "/export?collection=issuers":
        assert_rejected(bearer.get(path), 403)
    assert_rejected(bearer.post("/auth/links"), 403)
    assert_rejected(post_call(bearer), 403)
    assert bearer.post("/responses", json=turn).status_code == 403
    assert not model.requests

    api.patch("/issuers/customers", json={"policy": {"models": [model.name]}}).raise_for_status()
    assert bearer.post("/responses", json=turn).json()["status"] == "completed"


def test_invalid_tokens_get_nothing(stack, api, upstream, issuer, start_issuer):
    issuer.declare(api)
    issue, now = issuer.issue_user_token, int(time.time())
    tokens_with_causes = [
        (issue(exp=now - 1), "has expired"),
        (issue(exp=now - 3600), "has expired"),
        (issue(exp=None), "lacks the claim exp"),
        (issue(exp=[now]), "not a valid one"),
        (issue(nbf=now + 3600), "not a valid one"),
        (issue(aud="another-api"), "match no entry"),
        (issue(aud=None), "match no entry"),
        (issue(algorithm="none"), "is not signed"),
        (sign_with_public_key_as_hmac_secret(issuer), "is not signed"),
        (issue(key=rsa.generate_private_key(65537, 2048)), "not a valid one"),
        (replace_payload(issue(), issue("ben", "acct-ben")), "not a valid one"),
        (start_issuer().issue_user_token(), "match no entry"),
        (start_issuer().issue_user_token(iss=issuer.url), "not a valid one"),
        (sign_with_header(issuer, typ="oauth-id-jag+jwt"), "typ"),
        (sign_with_header(issuer, typ="application/OAuth-ID-JAG+JWT"), "typ"),
        (sign_with_header(issuer, typ="logout+jwt"), "typ"),
        (issue(cnf={"jkt": "thumbprint"}), "cnf"),
        (issue(tenant=None), "lacks the claim tenant.id"),
        (issue(account=""), "lacks the claim tenant.id"),
        (issue(account=["a", "b"]), "no string, number or boolean in the claim tenant.id"),
        (issue(sub=None), "in the claim sub"),
        (issue(sub=""), "in the claim sub"),
        (issue(padding="x" * 20_000), "longer than"),
        ("a.b.c", "not a valid JWT"),
    ]
    for token, cause in tokens_with_causes:
        with stack.create_client(token) as bearer:
            assert cause in assert_rejected(post_call(bearer), 401)[1]
            assert post_mcp_request(bearer, "tools/list").status_code == 401
    assert not upstream.requests
    call_tool_ok(stack.create_client(sign_with_header(issuer, typ="at+jwt")))


def test_token_reaches_only_its_own_organisation(stack, api, upstream, issuer):
    with stack.create_organization_client() as other:
        issuer.declare(other)
        bearer = stack.create_client(issuer.issue_user_token())
        assert bearer.get("/status").json()["organization"] == other.organization["name"]
    assert_rejected(post_call(bearer), 404)
    assert post_mcp_request(bearer, "tools/list", toolset=api.toolset["id"]).status_code == 404

    duplicate = {"name": "copy", "issuer": f"{issuer.url}/", "audience": AUDIENCE}
    assert assert_rejected(api.post("/issuers", json=duplicate), 409)[0] == "audience"
    issuer.declare(api, audience="second")
    ambiguous = stack.create_client(issuer.issue_user_token(aud=[AUDIENCE, "second"]))
    assert "several issuers" in assert_rejected(post_call(ambiguous), 401)[1]
    assert not upstream.requests


def test_organisation_declares_only_its_allowed_issuers(stack, admin, api, issuer):
    def set_allowed_issuers(entries):
        admin.patch(f"/organizations/{name}", json={"allowed_issuers": entries}).raise_for_status()

    name = f"org_{secrets.token_hex(6)}"
    other = stack.create_client(create_record(admin, "organizations", name=name)["key"])
    body = {"name": "customers", "issuer": issuer.url, "audience": AUDIENCE}
    bearer, pair = stack.create_client(issuer.issue_user_token()), {"issuer": f"{issuer.url}/"}

    assert "allowed_issuers" in assert_rejected(other.post("/issuers", json=body), 403)[1]
    apply_body = {"declarations": [{"collection": "issuers", "body": body}]}
    assert "allowed_issuers" in other.post("/apply", json=apply_body).text
    assert_rejected(other.patch(f"/organizations/{name}", json={"allowed_issuers": [pair]}), 403)
    set_allowed_issuers([pair | {"audience": "another"}])
    assert_rejected(other.post("/issuers", json=body), 403)

    set_allowed_issuers([pair])
    assert_created(other.post("/issuers", json=body))
    assert bearer.get("/status").json()["organization"] == name

    # The removal applies to a cached token, and releases the pair.
    set_allowed_issuers(None)
    assert_rejected(bearer.get("/status"), 401)
    issuer.declare(api)
    assert bearer.get("/status").json()["organization"] == api.organization["name"]


def test_same_subject_from_two_issuers_is_two_end_users(stack, api, issuer, start_issuer):
    other_issuer = start_issuer()
    issuer.declare(api)
    other_issuer.declare(api, name="partners")
    first, second = (stack.create_client(i.issue_user_token()) for i in (issuer, other_issuer))
    named = stack.create_client(api.key)
    named.headers["Sidelane-End-User"] = "ada"
    assert len({client.get("/status").json()["end_user"] for client in (first, second, named)}) == 3

    run = wait_for_run(first, submit_run(first))
    assert run["status"] == "completed"
    for client in second, named:
        assert_rejected(client.get(f"/runs/{run['id']}"), 404)
    renewed = stack.create_client(issuer.issue_user_token(jti="renewed"))
    assert [entry["id"] for entry in renewed.get("/runs").json()["data"]] == [run["id"]]
    entries = api.get("/audit", params={"issuer": "customers", "end_user": "ada"}).json()["data"]
    assert {entry["type"] for entry in entries} == {"run.queued", "tool.called", "run.ended"}


def test_cached_token_follows_edits_and_deletion_of_its_issuer(stack, api, upstream, issuer):
    issuer.declare(api)
    bearer = stack.create_client(issuer.issue_user_token(**{"https://x.test/v1": {"id": "new"}}))
    call_tool_ok(bearer)
    api.patch("/issuers/customers", json={"variables": {"account_id": "https://x.test/v1.id"}})
    call_tool_ok(bearer)
    assert upstream.requests[-1].path == "/accounts/new"
    api.delete("/issuers/customers").raise_for_status()
    assert_rejected(post_call(bearer), 401)


@pytest.mark.timing
def test_cached_token_expires(stack, api, issuer):
    issuer.declare(api)
    expires_at = int(time.time()) + 3
    bearer = stack.create_client(issuer.issue_user_token(exp=expires_at))
    call_tool_ok(bearer)
    time.sleep(max(0, expires_at - time.time()))
    assert "has expired" in assert_rejected(post_call(bearer), 401)[1]


def test_keys_are_cached_and_rotate(stack, api, issuer, wait_until):
    issuer.declare(api)
    old_bearers = [stack.create_client(issuer.issue_user_token(f"user-{n}")) for n in range(5)]
    for bearer in old_bearers:
        call_tool_ok(bearer)
    assert [request.path for request in issuer.server.requests][1:] == ["/keys"]

    issuer.rotate_signing_key()
    new_bearer = stack.create_client(issuer.issue_user_token())
    wait_until(lambda: post_call(new_bearer).status_code == 200, interval=0.5)
    assert_rejected(post_call(old_bearers[0]), 401)
    assert len(issuer.server.requests) == 4


def test_issuer_without_metadata_uses_jwks_uri(stack, api, issuer):
    name = f"backend-{secrets.token_hex(4)}"
    issuer.declare(api, issuer=name, jwks_uri=f"{issuer.url}/keys", subject_claim="user.id")
    call_tool_ok(stack.create_client(issuer.issue_user_token(None, iss=name, user={"id": 7})))
    assert [request.path for request in issuer.server.requests] == ["/keys"]


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"issuer": "http://login.example.com"}, "issuer"),
        ({"jwks_uri": "http://login.example.com/keys"}, "jwks_uri"),
        ({"audience": ""}, "audience"),
        ({"variables": {"a": "a"}, "open_variables": ["a"]}, "open_variables"),
        ({"oauth_scopes": ['a"b']}, "oauth_scopes"),
    ],
)
def test_invalid_issuer_is_rejected(api, fields, field):
    body = {"name": "bad", "issuer": "https://login.example.com", "audience": "api"} | fields
    assert assert_rejected(api.post("/issuers", json=body))[0] == field


def test_issuers_are_applied_and_exported(stack, api, issuer):
    body = {"name": "customers", "issuer": issuer.url, "audience": AUDIENCE}
    body |= {"variables": {"account_id": "tenant.id"}}
    declarations = [{"collection": "issuers", "body": body}]
    api.post("/apply", json={"declarations": declarations}).raise_for_status()
    call_tool_ok(stack.create_client(issuer.issue_user_token()))
    assert api.get("/export", params={"collection": "issuers"}).json()["data"][0]["body"] == body


async def test_official_client_calls_a_toolset_with_a_token(stack, api, upstream, issuer):
    issuer.declare(api)
    async with open_official_client(
        f"{stack.url}/toolsets/all/mcp", issuer.issue_user_token()
    ) as client:
        [tool] = (await client.list_tools()).tools
        assert not (await client.call_tool(tool.name)).is_error
    assert upstream.requests[0].path == "/accounts/acct-ada"


def test_unauthenticated_mcp_request_leads_to_the_issuer(stack, api, issuer, start_issuer):
    name, anonymous = f"set-{secrets.token_hex(4)}", stack.create_client()
    del anonymous.headers["authorization"]
    toolset = create_record(api, "toolsets", name=name, tools=["*"])

    def get_challenge(ref):
        response = post_mcp_request(anonymous, "tools/list", toolset=ref)
        assert response.status_code == 401
        return response.headers["www-authenticate"]

    def assert_discovered(ref):
        path = f"/toolsets/{ref}/mcp"
        url = f"{stack.url}{METADATA_PATH}{path}"
        assert get_challenge(ref) == f'Bearer resource_metadata="{url}", scope="tools"'
        metadata = anonymous.get(url).json()
        ProtectedResourceMetadata.model_validate(metadata)
        assert metadata["resource"] == stack.url + path
        assert metadata["authorization_servers"] == [issuer.url]

    assert get_challenge(name) == "Bearer"
    issuer.declare(api, oauth_scopes=["tools"])
    assert_discovered(name)

    with stack.create_organization_client() as other:
        start_issuer().declare(other)
        for other_name in name, toolset["id"]:
            create_record(other, "toolsets", name=other_name, tools=["*"])
    assert "Put its id in the URL" in get_challenge(name)
    assert_rejected(anonymous.get(f"{METADATA_PATH}/toolsets/{name}/mcp"), 404)
    assert_discovered(toolset["id"])


def test_other_organisation_cannot_capture_the_tokens_of_users(start_stack, issuer):
    stack = issuer.configure_gateway(start_stack(["gateway", "vault"]))
    other = stack.create_organization_client()
    body = {"name": "customers", "issuer": issuer.url}
    for audience in stack.url, f"{stack.url}/toolsets/all/mcp":
        response = other.post("/issuers", json=body | {"audience": audience})
        assert assert_rejected(response)[0] == "audience"
    assert_created(other.post("/issuers", json=body | {"audience": "userinfo"}))

    def get_organization(audience):
        token = issuer.issue_token(build_user_claims("staff", aud=audience))
        return stack.create_client(token).get("/status").json()["organization"]

    assert get_organization([stack.url, "userinfo"]) == "default"
    assert get_organization("userinfo") == other.organization["name"]


def test_signing_keys_are_fetched_through_the_address_policy(start_stack, issuer):
    stack = start_stack(["gateway", "vault"], {"SIDELANE_EGRESS_ALLOW": ""})
    issuer.declare(stack.create_client())
    response = stack.create_client(issuer.issue_user_token()).get("/tools")
    assert "identity provider cannot be used" in assert_rejected(response, 503)[1]
    assert not issuer.server.requests


def test_issuer_needs_an_encryption_key(start_stack, issuer):
    stack = start_stack(["gateway", "vault"], {"SIDELANE_ENCRYPTION_KEYS": ""})
    body = {"name": "customers", "issuer": issuer.url, "audience": AUDIENCE}
    response = stack.create_client().post("/issuers", json=body)
    assert "End users need an encryption key" in assert_rejected(response, 503)[1]
