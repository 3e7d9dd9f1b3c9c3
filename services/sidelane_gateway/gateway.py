"""Shared by every entry point: authentication, variable resolution and tool calls."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from pydantic_core import from_json

from sidelane_contracts.base import Empty, build_ping_subject
from sidelane_contracts.calls import ToolResult
from sidelane_core.errors import ServiceError
from sidelane_core.fair_share import CURRENT_ORG
from sidelane_core.memory_budget import MemoryBudget
from sidelane_core.sensitive_values import Secret, Variables, is_scalar
from sidelane_gateway.end_users import EndUserHasher
from sidelane_gateway.identity import (
    END_USER_HEADER,
    VARIABLES_HEADER,
    EndUserAuthenticator,
    Identity,
    IdentityProvider,
    find_key,
    hash_token,
    is_jwt,
)
from sidelane_gateway.limits.admission import AdmissionController
from sidelane_gateway.limits.rate_limiter import RateLimiter
from sidelane_gateway.sessions import SessionStore
from sidelane_gateway.settings import GatewaySettings
from sidelane_runtime.identity import get_caller, is_user
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.records import Record
from sidelane_tools.pipeline import ToolPipeline
from sidelane_validation.identity import Key, validate_end_user_id
from sidelane_validation.issuer import Issuer

# Called with a record of any collection and its next version (None for a deletion), just before
# the write. Raises `ServiceError` to reject the change.
ChangeHook = Callable[[Record[Any], Record[Any] | None], Awaitable[None]]


class Gateway:
    def __init__(self, runtime: Runtime, settings: GatewaySettings, tools: ToolPipeline) -> None:
        self.runtime = runtime
        self.settings = settings
        self.tools = tools
        self.rate_limiter = RateLimiter(runtime)
        self.sessions = SessionStore(runtime)
        # Set where the deployment has an OpenID Connect provider.
        self.provider: IdentityProvider | None = None
        self.issuers: EndUserAuthenticator | None = None
        self.end_user_hasher = EndUserHasher(runtime.vault)
        limits = settings.max_queue_seconds, runtime.settings.max_in_flight
        self.admission = AdmissionController(runtime.tasks, self._ping_dispatch, *limits)
        self.body_budget = MemoryBudget(runtime.settings.max_in_flight_bytes)
        self.is_stopping = False
        self.change_hooks: list[ChangeHook] = []
        self.pending_services = set(settings.wait_for.replace(",", " ").split())

    async def _ping_dispatch(self) -> None:
        await self.runtime.bus.request(build_ping_subject("dispatch"), Empty())

    async def identify_credential(
        self, credential: str | None, entrance: str, path: str = ""
    ) -> Identity:
        """Authenticate an API key or a JWT. The audience of a user's token may be `path`."""
        if not credential:
            raise ServiceError(
                "unauthenticated", "Send a key as Authorization: Bearer or x-api-key."
            )
        registry = self.runtime.registry
        registry.require_fresh()
        record = registry.get_by_secondary_key(hash_token(credential))
        if record is None and is_jwt(credential):
            issuers = self.issuers
            if issuers and (identity := await issuers.authenticate_token(credential, entrance)):
                return identity
            if self.provider:
                record = await self.provider.authenticate_bearer(credential, path)
        return await self.identify_key(record or await find_key(registry, credential), entrance)

    async def identify_key(self, key: Record[Key], entrance: str) -> Identity:
        caller = get_caller(key, entrance)
        if key.spec.end_user:
            end_user_id = (await self.runtime.vault.get_record_secrets(key))["end_user"]
            digest = await self.end_user_hasher.compute_digest(key.org, end_user_id.reveal())
            caller = caller.model_copy(update={"end_user": digest})
        return Identity(caller, key)

    async def apply_headers(
        self, identity: Identity, end_user_id: str | None, variables_json: str | None
    ) -> Identity:
        """Add the values of `Sidelane-End-User` and `Sidelane-Tool-Variables` to `identity`."""
        if variables_json is not None:
            identity = identity._replace(variables_header=Secret(variables_json))
        if end_user_id is None:
            return identity
        validate_end_user_id(end_user_id, END_USER_HEADER)
        caller, registry = identity.caller, self.runtime.registry
        issuer = registry.get_record(Issuer, caller.org, caller.issuer) if caller.issuer else None
        digest = await self.end_user_hasher.compute_digest(caller.org, end_user_id, issuer)
        if digest == caller.end_user:
            return identity
        if caller.issuer or identity.key.spec.is_bound:
            message = f"A bound key or a token cannot name another end user in {END_USER_HEADER}."
            raise ServiceError("forbidden", message, END_USER_HEADER)
        if is_user(caller.key) and "manage" not in caller.scopes:
            message = f"Only a key or a user with the role manager may send {END_USER_HEADER}."
            raise ServiceError("forbidden", message, END_USER_HEADER)
        return identity._replace(caller=caller.model_copy(update={"end_user": digest}))

    def admit_identity(self, identity: Identity) -> Identity:
        """Count a request against the rate limits of `identity`."""
        CURRENT_ORG.set(identity.caller.org)
        policy = identity.key.spec.policy
        if policy.requests_per_minute or policy.per_end_user:
            self.rate_limiter.consume_quota(identity.caller, policy)
        return identity

    def build_challenge(self, path: str, headers: Mapping[bytes, bytes]) -> bytes:
        """Return the `WWW-Authenticate` value for an unauthenticated request to `path`."""
        if self.issuers and (challenge := self.issuers.build_challenge(path, headers)):
            return challenge
        return self.provider.build_challenge(path) if self.provider else b"Bearer"

    async def get_bound_variables(self, identity: Identity) -> Variables | None:
        """Return the values that the credential binds, or None if a request may send any."""
        if not identity.key.spec.is_bound:
            return identity.token_variables
        secrets = await self.runtime.vault.get_record_secrets(identity.key)
        names = identity.key.spec.tool_variables
        return Variables(
            {name: from_json(secrets[f"tool_variables.{name}"].reveal()) for name in names}
        )

    async def resolve_variables(
        self, identity: Identity, raw: object, field: str = "tool_variables"
    ) -> Variables:
        """Validate the variables in `raw` and in the header, and merge the bound ones."""
        limits = self.runtime.settings
        if identity.variables_header:
            raw = merge_raw_variables(
                raw, field, _parse_variables_header(identity.variables_header), VARIABLES_HEADER
            )
        request_variables = Variables.from_request(raw, limits, field)
        bound_variables = await self.get_bound_variables(identity)
        if bound_variables is None:
            return request_variables
        for name in request_variables.names:
            if name not in identity.key.spec.open_variables:
                credential = "token" if identity.caller.issuer else "key"
                message = (
                    f"This {credential} has bound values, and may send only its open_variables."
                )
                raise ServiceError("invalid_variable", message, f"{field}.{name}")
        return request_variables | bound_variables

    async def call_tool(
        self, identity: Identity, tool: str, arguments: object, raw_variables: object
    ) -> ToolResult:
        """Execute a direct call of `tool`, for any entry point."""
        validated_arguments, variables = await self.admit_call(
            identity, tool, arguments, raw_variables
        )
        return await self.tools.invoke_tool(
            identity.caller, tool, validated_arguments, variables, direct=True
        )

    async def admit_call(
        self, identity: Identity, tool: str, arguments: object, raw_variables: object
    ) -> tuple[dict[str, Any], Variables]:
        try:
            if arguments is not None and not isinstance(arguments, dict):
                raise ServiceError("invalid_arguments", "arguments must be an object.", "arguments")
            return arguments or {}, await self.resolve_variables(identity, raw_variables)
        except ServiceError as error:
            self.tools.record_rejection(identity.caller, tool, error)
            raise


def merge_raw_variables(
    first: object, first_field: str, second: object, second_field: str
) -> object:
    """Merge two unvalidated sources of variables. A name in both is rejected."""
    if second is None:
        return first
    for field, raw in (first_field, {} if first is None else first), (second_field, second):
        if not isinstance(raw, dict) or not all(map(is_scalar, raw.values())):
            message = f"{field} must be a flat object of strings, numbers and booleans."
            raise ServiceError("invalid_variable", message, field)
    assert isinstance(first, dict | None)
    assert isinstance(second, dict)
    for name in first or ():
        if name in second:
            message = f"A variable cannot be in both {first_field} and {second_field}."
            raise ServiceError("invalid_variable", message, f"{first_field}.{name}")
    return (first or {}) | second


def _parse_variables_header(header: Secret) -> object:
    try:
        variables = from_json(header.reveal(), allow_inf_nan=False)
    except ValueError:
        variables = None
    if variables is None:
        message = f"{VARIABLES_HEADER} must be a JSON object."
        raise ServiceError("invalid_variable", message, VARIABLES_HEADER)
    return variables
