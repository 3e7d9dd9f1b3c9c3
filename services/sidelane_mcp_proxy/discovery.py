"""The `discovery_auth` credential, which only requests without a caller may send."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from time import monotonic

from sidelane_core.sensitive_values import Secret
from sidelane_egress.auth.credentials import CredentialProvider
from sidelane_mcp_proxy.client.messages import Endpoint, UpstreamError
from sidelane_runtime.records import Record
from sidelane_validation.mcp.server import McpServer

type Operation[T] = Callable[[Endpoint], Awaitable[T]]


def is_unauthorized(outcome: object) -> bool:
    return isinstance(outcome, UpstreamError) and outcome.status == 401


def add_discovery_auth[T](
    operation: Operation[T],
    credentials: CredentialProvider,
    record: Record[McpServer],
    secrets: Mapping[str, Secret],
    secrets_to_mask: list[str],
) -> Operation[T]:
    """Wrap `operation`, so that `discovery_auth` replaces any header of the same name."""
    # `CredentialProvider` looks secrets up by their path under `auth`.
    discovery_secrets = {
        path.removeprefix("discovery_"): secret
        for path, secret in secrets.items()
        if path.startswith("discovery_auth.")
    }

    async def run_operation(endpoint: Endpoint) -> T:
        return await credentials.send_authenticated(
            record.spec.discovery_auth,
            discovery_secrets,
            # A separate cache key, so that a call never gets this access token.
            (record.id, record.version, "discovery_auth"),
            deadline=monotonic() + endpoint.timeout,
            send=lambda credential: operation(_override_headers(endpoint, credential.headers)),
            is_unauthorized=is_unauthorized,
            secrets_to_mask=secrets_to_mask,
        )

    return run_operation


def _override_headers(endpoint: Endpoint, headers: list[tuple[str, str]]) -> Endpoint:
    names = {name.lower() for name, _ in headers}
    retained_headers = [header for header in endpoint.headers if header[0].lower() not in names]
    return replace(endpoint, headers=retained_headers + headers)
