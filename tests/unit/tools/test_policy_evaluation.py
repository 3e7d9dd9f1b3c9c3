from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
from pymongo.errors import AutoReconnect

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError
from sidelane_core.sensitive_values import Variables
from sidelane_runtime.records import Record
from sidelane_runtime.tasks import BackgroundTasks
from sidelane_tools.policies.interceptor import PolicyInterceptor
from sidelane_tools.policies.policy_set import PolicySet
from sidelane_tools.prepared_call import PreparedCall
from sidelane_tools.tool import Tool
from sidelane_validation.parameters import Parameters
from sidelane_validation.policy import ToolPolicy

CALLER = Caller(org="acme", key="key_1")


def create_interceptor(when, effect="deny"):
    """Return an interceptor for one policy on `api__t`, whose database is unreachable."""
    policy = ToolPolicy(name="rule", tools=("api__t",), when=when, effect=effect)
    policy_set = PolicySet([Record.from_spec("acme", policy)])
    snapshot = SimpleNamespace(policy_set=policy_set, secret_names=frozenset())
    runtime, failure = Mock(tasks=BackgroundTasks()), AsyncMock(side_effect=AutoReconnect())
    runtime.store.collection.return_value = Mock(
        find=Mock(return_value=Mock(to_list=failure)), bulk_write=failure
    )
    return PolicyInterceptor(runtime, Mock(get_snapshot=lambda org: snapshot))


def build_alias_call(target_arguments=None, variables=None, **fields):
    alias, target = (
        Tool(name, "api", "", Parameters({}), None, None, 1, **fields)
        for name in ("alias__t", "api__t")
    )
    arguments, variables = target_arguments or {}, variables or Variables()
    delegates = ((target, arguments),)
    return PreparedCall(
        CALLER, alias, {}, variables, target, arguments, variables, False, delegates
    )


@pytest.mark.parametrize("prefix", ["Bearer s", "Bearer x"])
async def test_outcome_does_not_depend_on_a_secret_that_an_alias_fills(prefix):
    variables = Variables({"token": 's3"cret'}, frozenset({"token"}))
    call = build_alias_call({"auth": 'Bearer s3"cret', "count": 1}, variables)
    with pytest.raises(ServiceError, match="an alias fills with a secret"):
        await create_interceptor(f"arguments.auth.startsWith('{prefix}')").check_call(call)
    await create_interceptor("arguments.count > 1").check_call(call)


async def test_mark_is_read_only_if_it_can_change_the_outcome():
    interceptor = create_interceptor("conversation.untrusted && !tool.read_only")
    await interceptor.check_call(build_alias_call(read_only=True))
    with pytest.raises(ServiceError) as raised:
        await interceptor.check_call(build_alias_call())
    assert raised.value.code == "unavailable"


@pytest.mark.parametrize(
    ("idempotent", "code"), [(True, "unavailable"), (False, "outcome_unknown")]
)
async def test_result_is_withheld_if_the_mark_cannot_be_stored(idempotent, code):
    interceptor = create_interceptor("true", "mark_untrusted")
    hook = await interceptor.check_call(build_alias_call(idempotent=idempotent))
    with pytest.raises(ServiceError) as raised:
        await hook()
    assert raised.value.code == code
