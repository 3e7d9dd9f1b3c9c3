"""The only HTTP client that has the runner's address and token."""

from typing import override

from pydantic import SecretStr
from yarl import URL

from sidelane_egress import EgressClient, EgressRequest, EgressSettings
from sidelane_egress.client import OutboundCall
from sidelane_egress.responses import EgressResponse

# Records contain this origin instead of the runner's. `.invalid` never resolves (RFC 6761).
PLACEHOLDER_ORIGIN = "http://mcp-runner.invalid"


class RunnerEgressClient(EgressClient):
    """Sends requests for `PLACEHOLDER_ORIGIN` to `runner_url`, with `token`.

    It has its own address policy and connection pool, so other clients gain no access.
    """

    def __init__(self, settings: EgressSettings, runner_url: str, token: SecretStr) -> None:
        url = URL(runner_url)
        host = f"[{url.raw_host}]" if ":" in (url.raw_host or "") else url.raw_host
        overrides = {"egress_allow": f"{host}:{url.port}", "egress_proxy": None}
        super().__init__(settings.model_copy(update=overrides))
        self._runner_url = runner_url.rstrip("/")
        self._authorization = "authorization", f"Bearer {token.get_secret_value()}"

    @override
    async def fetch_response(self, request: EgressRequest, *, timeout: float) -> EgressResponse:
        return await super().fetch_response(self._rewrite_request(request), timeout=timeout)

    @override
    def stream_response(self, request: EgressRequest, *, timeout: float) -> OutboundCall:
        return super().stream_response(self._rewrite_request(request), timeout=timeout)

    def _rewrite_request(self, request: EgressRequest) -> EgressRequest:
        if not request.url.startswith(f"{PLACEHOLDER_ORIGIN}/"):
            raise ValueError(f"request.url must start with {PLACEHOLDER_ORIGIN}/.")
        url = self._runner_url + request.url.removeprefix(PLACEHOLDER_ORIGIN)
        headers = [*request.headers, self._authorization]
        return EgressRequest(request.method, url, headers, request.body)
