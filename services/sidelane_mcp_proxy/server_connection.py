"""This replica's connection to one version of a registered server."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from time import monotonic

from sidelane_contracts.caller import Caller
from sidelane_contracts.calls import ToolCall, ToolResult
from sidelane_contracts.mcp_interaction import INPUT_TIMEOUT_SECONDS
from sidelane_core.masking import Masker
from sidelane_core.sensitive_values import Variables
from sidelane_core.text import to_text
from sidelane_egress import EgressError
from sidelane_egress.auth.credentials import CredentialProvider
from sidelane_mcp_proxy.client import tools
from sidelane_mcp_proxy.client.mcp_client import McpClient
from sidelane_mcp_proxy.client.messages import (
    DEFAULT_OPTIONS,
    Endpoint,
    InputRequiredError,
    RequestOptions,
    UpstreamError,
)
from sidelane_mcp_proxy.client.session_streams import SessionStreams
from sidelane_mcp_proxy.discovery import add_discovery_auth, is_unauthorized
from sidelane_mcp_proxy.masking import mask_messages
from sidelane_mcp_proxy.settings import McpProxySettings
from sidelane_mcp_proxy.timeouts import suspend_timeout
from sidelane_mcp_proxy.transports.streamable_http import StreamableHttpTransport
from sidelane_protocols.mcp.client_features import build_client_capabilities
from sidelane_runtime.lifecycle import Runtime
from sidelane_runtime.records import Record
from sidelane_runtime.telemetry.tracing import set_span_attributes
from sidelane_tools.definition_masking import check_input_keys, mask_definitions
from sidelane_tools.results import mask_result
from sidelane_tools.runner_servers import is_runner_server
from sidelane_tools.trace_context import get_upstream_traceparent
from sidelane_validation.headers import HeaderTemplates, render_headers
from sidelane_validation.mcp.server import McpServer, UpstreamTool


@dataclass(frozen=True)
class ProxyContext:
    """The dependencies that all server connections share."""

    runtime: Runtime
    settings: McpProxySettings
    transport: StreamableHttpTransport
    credentials: CredentialProvider
    runner_transport: StreamableHttpTransport | None = None

    def get_transport(self, record: Record[McpServer]) -> StreamableHttpTransport:
        """Return the transport for `record`. Only a runner server's has the runner's token."""
        if self.runner_transport and is_runner_server(record):
            return self.runner_transport
        return self.transport


class ServerConnection:
    """Masks every result that it returns, and the message of every upstream error."""

    def __init__(self, proxy: ProxyContext, record: Record[McpServer]) -> None:
        self.record = record
        self.client = McpClient(proxy.get_transport(record), proxy.settings.mcp_max_sessions)
        self.session_streams = SessionStreams(self.client, proxy.runtime.tasks)
        self._proxy = proxy

    async def call_tool(
        self, call: ToolCall, tool: UpstreamTool, options: RequestOptions
    ) -> ToolResult:
        owner = call.caller.partition or object()
        result, masker = await self.run_authenticated(
            self.record.spec.compiled.headers,
            call.variables,
            lambda endpoint: tools.call_tool(self.client, endpoint, owner, tool, call.arguments),
            options,
            caller=call.caller,
        )
        revision = self.client.revision or ""
        set_span_attributes({"mcp.method.name": "tools/call", "mcp.protocol.version": revision})
        return await mask_result(result, masker)

    async def list_tools(
        self,
        variables: Variables | None = None,
        features: Collection[str] = (),
        caller: Caller | None = None,
    ) -> tools.ToolListing:
        """Read the list with the headers of a call if given `variables`, else in the background.

        `features` are declared as client capabilities, by a client that calls do not share.
        """
        compiled = self.record.spec.compiled
        client = self.client.create_sibling() if features else self.client
        listing, masker = await self.run_authenticated(
            compiled.listing_headers if variables is None else compiled.headers,
            variables or Variables(),
            lambda endpoint: tools.list_tools(client, endpoint),
            RequestOptions(capabilities=build_client_capabilities(features)),
            caller=caller,
            use_discovery_auth=variables is None,
            mask_all_variables=True,
        )
        definitions = await asyncio.to_thread(mask_definitions, listing.definitions, masker)
        return listing._replace(
            definitions=definitions, instructions=masker.mask_text(listing.instructions)
        )

    async def run_authenticated[T](
        self,
        templates: HeaderTemplates,
        variables: Variables,
        operation: Callable[[Endpoint], Awaitable[T]],
        options: RequestOptions = DEFAULT_OPTIONS,
        *,
        caller: Caller | None,
        use_discovery_auth: bool = False,
        mask_all_variables: bool = False,
    ) -> tuple[T, Masker]:
        """Run `operation` within the server's timeout. `options.on_message` gets masked params."""
        record, server = self.record, self.record.spec
        secrets = await self._proxy.runtime.vault.get_record_secrets(record)
        values, secrets_to_mask = (
            server.build_template_values(secrets, variables, {}),
            server.list_secrets_to_mask(secrets, variables),
        )
        if mask_all_variables:
            secrets_to_mask += map(to_text, variables.reveal().values())
        if use_discovery_auth:
            operation = add_discovery_auth(
                operation, self._proxy.credentials, record, secrets, secrets_to_mask
            )
        url, headers = server.compiled.url.render_url(values), render_headers(templates, values)
        if traceparent := get_upstream_traceparent(server, headers):
            headers.append(("traceparent", traceparent))
        # `timeout` expires before `request_timeout`, so a timeout is always a cancellation.
        timeout = asyncio.timeout(server.timeout_seconds)
        request_timeout = server.timeout_seconds + 1
        if options.on_message:
            on_message = mask_messages(options.on_message, secrets_to_mask)
            if "elicitation" in options.session_capabilities:
                on_message = suspend_timeout(on_message, timeout)
                request_timeout += INPUT_TIMEOUT_SECONDS
            options = replace(options, on_message=on_message)
        try:
            async with timeout:
                result = await self._proxy.credentials.send_authenticated(
                    server.auth,
                    secrets,
                    (record.id, record.version),
                    caller=caller,
                    origin=server.compiled.url.origin,
                    deadline=monotonic() + request_timeout,
                    send=lambda credential: operation(
                        Endpoint(
                            url,
                            headers + credential.headers,
                            request_timeout,
                            options,
                            traceparent=traceparent,
                            grant=credential.grant,
                        )
                    ),
                    is_unauthorized=is_unauthorized,
                    secrets_to_mask=secrets_to_mask,
                )
                return result, Masker(secrets_to_mask)
        except InputRequiredError as input_required:
            requests = input_required.requests
            masker = Masker(secrets_to_mask)
            check_input_keys(requests, masker)
            masked = mask_definitions(list(requests.values()), masker)
            input_required.requests = dict(zip(requests, masked, strict=True))
            raise
        except TimeoutError:
            message = f"did not respond within {server.timeout_seconds:g} seconds."
            raise UpstreamError(message, "timeout") from None
        except EgressError as error:
            raise UpstreamError(
                f"returned no usable response. {error.message}", error.code
            ) from None
        except UpstreamError as upstream_error:
            # Not truncated here: `invoke` masks more values, and would miss a partial one.
            upstream_error.message = Masker(secrets_to_mask).mask_text(upstream_error.message)
            raise
