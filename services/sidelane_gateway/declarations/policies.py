"""`/policies`, and the test of a sample call against them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_core.sensitive_values import Variables
from sidelane_gateway.crud.collection import Collection
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.gateway import Gateway
from sidelane_gateway.http.dependencies import AnyCaller, GatewayDep
from sidelane_gateway.http.routing import BodyOptions, create_router
from sidelane_runtime.records import Record
from sidelane_tools.policies.evaluation import PolicyEvaluator, find_rules
from sidelane_tools.policies.untrusted_marks import UntrustedMarks
from sidelane_tools.prepared_call import PreparedCall
from sidelane_validation.identity import Key
from sidelane_validation.policy import Effect, ToolPolicy


class PolicyCollection(Collection[ToolPolicy]):
    async def validate_spec(
        self,
        context: CollectionContext,
        org: str,
        spec: ToolPolicy,
        previous: Record[ToolPolicy] | None,
    ) -> None:
        if spec.notify and not await context.catalog.find_tool(org, spec.notify):
            raise make_validation_error("notify", "notify must be the name of an existing tool.")


class SampleConversation(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    untrusted: bool = Field(False, strict=True)


class SampleCall(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    tool: str
    arguments: dict[str, Any] = {}
    tool_variables: dict[str, Any] | None = None
    key: str | None = Field(None, description="The calling key's name or id. By default, yours.")
    conversation: SampleConversation = SampleConversation()


class PolicyMatch(BaseModel):
    name: str
    tool: str = Field(description="The tool that it matched: the named one, or one behind it.")
    effect: Effect
    message: str
    error: str | None = Field(description="Why its condition failed, which denies the call.")


class PolicyDecision(BaseModel):
    decision: Literal["allow", "deny", "require_approval"]
    matches: list[PolicyMatch]


POLICIES = PolicyCollection(ToolPolicy)
COLLECTIONS = [POLICIES]

router = create_router(tags=["policies"])


@asynccontextmanager
async def create_mark_indexes(gateway: Gateway) -> AsyncIterator[None]:
    await UntrustedMarks(gateway.runtime.store).create_indexes()
    yield


@router.post("/policies/test", operation_id="test_policies", summary="Test")
async def evaluate_sample_call(
    gateway: GatewayDep, caller: AnyCaller, body: Annotated[SampleCall, BodyOptions()]
) -> PolicyDecision:
    """Show which policies match a call. Nothing is run, held or marked."""
    org, registry = POLICIES.authorize_caller(caller), gateway.runtime.registry
    await registry.sync()
    if body.key is not None:
        if (key := await registry.find_record(Key, org, body.key)) is None:
            raise make_validation_error("key", "There is no such key.")
        caller = (await gateway.identify_key(key, caller.entrance)).caller
    call = await _prepare_sample_call(gateway, caller, body)
    snapshot = gateway.tools.catalog.get_snapshot(org)
    matches = await PolicyEvaluator(UntrustedMarks(gateway.runtime.store)).find_matches(
        snapshot, call, find_rules(snapshot.policy_set, call), body.conversation.untrusted
    )
    is_denied = any(match.is_denial for match in matches)
    is_held = any(match.policy.spec.effect == "require_approval" for match in matches)
    return PolicyDecision(
        decision="deny" if is_denied else "require_approval" if is_held else "allow",
        matches=[
            PolicyMatch(
                name=policy.name,
                tool=tool_name,
                effect=policy.spec.effect,
                message=policy.spec.message,
                error=failure,
            )
            for policy, tool_name, failure in matches
        ],
    )


async def _prepare_sample_call(gateway: Gateway, caller: Caller, body: SampleCall) -> PreparedCall:
    variables = Variables.from_request(body.tool_variables, gateway.runtime.settings)
    tool = await gateway.tools.resolve_tool(caller, body.tool, declared=True)
    try:
        return await gateway.tools.prepare_call(
            caller, tool, body.arguments, variables, declared=True, arguments_first=True
        )
    except ServiceError as error:
        # A sample need not have the tool's credentials, but an alias needs its variables.
        if error.code != "variable_missing" or tool.forward:
            raise
    return PreparedCall(
        caller, tool, body.arguments, variables, tool, body.arguments, variables, True
    )
