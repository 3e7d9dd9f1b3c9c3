"""The handler of API connector calls."""

from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from time import monotonic

from sidelane_contracts.calls import CALL_CONNECTOR, ToolCall, ToolResult
from sidelane_core.masking import Masker
from sidelane_dispatch.connectors.response_mapping import build_tool_result
from sidelane_dispatch.context import DispatchContext
from sidelane_egress import EgressError, EgressRequest, EgressResponse
from sidelane_egress.auth.credentials import Credential, CredentialProvider
from sidelane_runtime.telemetry.tracing import set_span_attributes
from sidelane_tools.results import build_failure_result
from sidelane_tools.trace_context import get_upstream_traceparent
from sidelane_tools.user_tokens import UserTokenCache
from sidelane_validation.connector import ApiConnector


@asynccontextmanager
async def serve(context: DispatchContext) -> AsyncIterator[None]:
    await context.runtime.registry.watch_collections(ApiConnector)
    handler = ConnectorHandler(context, await UserTokenCache.start(context.runtime))
    await context.runtime.bus.register_handler(CALL_CONNECTOR, handler.call_connector)
    yield


def _is_unauthorized(outcome: object) -> bool:
    return isinstance(outcome, EgressResponse) and outcome.status == 401


class ConnectorHandler:
    def __init__(self, context: DispatchContext, user_tokens: UserTokenCache) -> None:
        self._runtime = context.runtime
        self._egress = context.egress
        self._credentials = CredentialProvider(context.egress, user_tokens)

    async def call_connector(self, call: ToolCall) -> ToolResult:
        ref = call.ref
        record = await self._runtime.registry.get_at_version(
            ApiConnector, ref.org, ref.id, ref.version
        )
        connector, secrets = record.spec, await self._runtime.vault.get_record_secrets(record)
        deadline = monotonic() + connector.timeout_seconds
        rendered = connector.compiled.render_request(
            connector.build_template_values(secrets, call.variables, call.arguments)
        )
        method, secrets_to_mask = (
            connector.request.method,
            connector.list_secrets_to_mask(secrets, call.variables),
        )

        def send_request(credential: Credential) -> Awaitable[EgressResponse]:
            headers = rendered.headers + credential.headers
            if traceparent := get_upstream_traceparent(connector, headers):
                headers.append(("traceparent", traceparent))
            request = EgressRequest(method, rendered.url, headers, rendered.body)
            return self._egress.fetch_response(request, timeout=deadline - monotonic())

        try:
            response = await self._credentials.send_authenticated(
                connector.auth,
                secrets,
                (ref.id, ref.version),
                caller=call.caller,
                origin=connector.compiled.url.origin,
                deadline=deadline,
                send=send_request,
                is_unauthorized=_is_unauthorized,
                secrets_to_mask=secrets_to_mask,
            )
        except EgressError as error:
            return build_failure_result(call.tool, error.code, error.message)
        set_span_attributes(
            {"http.request.method": method, "http.response.status_code": response.status}
        )
        return await build_tool_result(
            call.tool, response, connector.response_headers, Masker(secrets_to_mask)
        )
