"""`core__run_code`, with which a model's own Python calls the tools of toolsets."""

from collections.abc import Collection

from sidelane_contracts.calls import ToolRef
from sidelane_contracts.code_mode import CALL_CODE
from sidelane_tools.tool import Dependency, Tool
from sidelane_tools.tool_search import build_object_schema
from sidelane_validation.agent import SEARCH_TOOLS
from sidelane_validation.toolset import RUN_CODE

CODE_TIMEOUT_SECONDS = 120
RUN_CODE_DESCRIPTION = (
    f"Run Python that calls the tools that {SEARCH_TOOLS} finds, and get only its last "
    "expression, or else what it printed. `await call_tool(name, arguments)` returns a tool's "
    "parsed JSON or its text, and raises RuntimeError if the tool fails. With "
    '`with_headers=True` it returns {"result": ..., "headers": {...}}, for paging. '
    "`asyncio.gather`, `json`, `re`, `math` and `datetime` are available; files, the network "
    "and `yield` are not. No state is kept between runs."
)
RUN_CODE_PARAMETERS = build_object_schema({"code": {"type": "string", "maxLength": 100_000}})


def build_code_tool(org: str, toolset_ids: Collection[str]) -> Tool:
    """Invoke it with `declared=True`: the key's policy applies to each call that the code makes."""
    return Tool(
        name=RUN_CODE,
        kind="builtin",
        description=RUN_CODE_DESCRIPTION,
        parameters=RUN_CODE_PARAMETERS,
        executor=CALL_CODE,
        ref=ToolRef(org=org, id=" ".join(toolset_ids), version=1),
        timeout=CODE_TIMEOUT_SECONDS,
        dependencies=tuple(Dependency(toolset_id, is_toolset=True) for toolset_id in toolset_ids),
        forwarded_variables=None,
        is_composite=True,
        # Policies apply to the nested calls.
        read_only=True,
        # The code never receives a value. Masking its output would only confirm its guesses.
        masks_own_result=True,
    )


def get_toolset_ids(ref: ToolRef) -> list[str]:
    return ref.id.split()
