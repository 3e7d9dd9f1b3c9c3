"""The cost of a JWT against a key, and memory as the number of end users grows."""

import asyncio
import json
import time

import aiohttp
import jwt
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from tests.benchmarks import orders
from tests.benchmarks.measure import SERIAL, BenchmarkTarget, read_memory_mb
from tests.benchmarks.peers import issuer
from tests.benchmarks.report import format_table

END_USER_COUNTS = (1_000, 10_000, 50_000, 100_000)
CONNECTIONS = 32


def build_variables(number):
    return {name: text.replace(SERIAL, f"{number:08}") for name, text in orders.VARIABLES.items()}


def declare_issuer(bench, sidelane, private_key, algorithm, policy):
    """Return a function from an end user's number to their token."""
    public_key = jwt.get_algorithm_by_name(algorithm).to_jwk(private_key.public_key(), as_dict=True)
    keys = json.dumps([public_key | {"kid": "1", "alg": algorithm}])
    url = bench.start_upstream(issuer.handle_request, keys).url
    fields = {"name": algorithm, "issuer": url, "audience": issuer.AUDIENCE, "policy": policy}
    sidelane.post_record("/issuers", fields | {"variables": {n: n for n in orders.VARIABLES}})
    signing_key, expires_at = jwt.Key.load(private_key, algorithm), int(time.time()) + 86400

    def sign_token(number):
        claims = {"iss": url, "aud": issuer.AUDIENCE, "sub": f"user-{number}", "exp": expires_at}
        return jwt.encode(claims | build_variables(number), signing_key, algorithm, {"kid": "1"})

    return sign_token


async def call_once_each(url, tokens):
    async def send_calls(session):
        for token in tokens:
            headers, body = {"Authorization": f"Bearer {token}"}, {"arguments": orders.ARGUMENTS}
            async with session.post(url, json=body, headers=headers) as response:
                assert orders.MARKER in (text := await response.text()), text

    async with aiohttp.ClientSession() as session:
        await asyncio.gather(*(send_calls(session) for _ in range(CONNECTIONS)))


def run(bench):
    upstream, sidelane = bench.start_upstream(orders.handle_request), bench.start_sidelane()
    sidelane.post_record("/api_connectors", orders.build_connector(upstream.url))
    url = f"{sidelane.url}/tools/api__orders/call"

    def create_target(name, credential, variables=None, headers=None):
        headers = {"Authorization": f"Bearer {credential}"} | (headers or {})
        body = {"arguments": orders.ARGUMENTS, "tool_variables": variables}
        return BenchmarkTarget(name, sidelane.pid, url, headers, body, orders.MARKER)

    sign_token = declare_issuer(bench, sidelane, rsa.generate_private_key(65537, 2048), "RS256", {})
    variables, end_user = build_variables(1), {"Sidelane-End-User": "user-1"}
    targets = [
        create_target("Key", sidelane.key, variables),
        create_target("Key with Sidelane-End-User", sidelane.key, variables, end_user),
        create_target("JWT (RS256)", sign_token(1)),
    ]
    comparison = bench.compare_targets("A JWT against a key", targets, CONNECTIONS)
    yield comparison
    key_cpu, _, jwt_cpu = (comparison.compute_median(target.name, "cpu_ms") for target in targets)
    yield f"A JWT costs {jwt_cpu / key_cpu - 1:+.1%} CPU for each call. The limit is +10%."

    # Ed25519 signs fast enough that the load generator does not dominate.
    policy = {"per_end_user": {"calls_per_day": 1000, "requests_per_minute": 600}}
    private_key = ed25519.Ed25519PrivateKey.generate()
    sign_token = declare_issuer(bench, sidelane, private_key, "EdDSA", policy)
    rows = []
    for start, count in zip((0, *END_USER_COUNTS), END_USER_COUNTS, strict=False):
        asyncio.run(call_once_each(url, map(sign_token, range(start, count))))
        memory = read_memory_mb(sidelane.pid)
        rows.append(
            [f"{count:,}", *(f"{memory[name]:.0f}" for name in ("gateway", "dispatch", "audit"))]
        )
    header = ["End users", "Gateway, MB", "Dispatch, MB", "Audit, MB"]
    yield f"Memory, with a budget for each end user\n\n{format_table(header, rows)}"
