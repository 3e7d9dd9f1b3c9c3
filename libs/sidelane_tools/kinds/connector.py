"""API connectors as tools."""

from sidelane_contracts.calls import CALL_CONNECTOR
from sidelane_runtime.records import Record
from sidelane_tools.annotations import build_annotations
from sidelane_tools.catalog import ToolKind
from sidelane_tools.refs import build_tool_ref
from sidelane_tools.tool import Tool
from sidelane_validation.auth import TokenExchangeAuth
from sidelane_validation.connector import ApiConnector


def build_connector_tool(record: Record[ApiConnector]) -> Tool:
    connector = record.spec
    compiled = connector.compiled
    annotations = build_annotations(
        connector.is_read_only, connector.is_destructive, connector.is_idempotent
    )
    return Tool(
        name=f"api__{record.name}",
        kind="api",
        description=connector.description,
        parameters=compiled.parameters,
        executor=CALL_CONNECTOR,
        ref=build_tool_ref(record),
        timeout=connector.timeout_seconds,
        variable_requirements=compiled.compiler.build_requirements(),
        idempotent=connector.is_idempotent,
        read_only=connector.is_read_only,
        exchanges_token=isinstance(connector.auth, TokenExchangeAuth),
        argument_locations=compiled.compiler.locations["argument"],
        listing={"annotations": annotations},
        result_filters=(connector.result_filter,) if connector.result_filter else (),
        max_result_chars=connector.max_result_chars,
    )


KIND = ToolKind.from_collection(
    ApiConnector, lambda _, record: record.get_derived(build_connector_tool)
)
