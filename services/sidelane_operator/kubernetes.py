"""The Kubernetes requests that are not watches. kopf has no public client for them."""

import os
from urllib.parse import quote

import httpx
import kopf

from sidelane_operator.kinds import GROUP, VERSION, JsonObject, Kind
from sidelane_runtime.settings import StartupError

_TIMEOUT_SECONDS = 30


class KubernetesError(Exception):
    """Its message omits the response's body, which may quote a resource."""


def load_credentials() -> kopf.ConnectionInfo:
    """Use KUBECONFIG if it is set, else the service account. ~/.kube/config is never implied."""
    has_kubeconfig = bool(os.environ.get("KUBECONFIG"))
    login = kopf.login_with_kubeconfig if has_kubeconfig else kopf.login_with_service_account
    try:
        credentials = login(settings=kopf.OperatorSettings())
    except Exception as error:
        # A parser's message may quote a token.
        message = f"The Kubernetes credentials cannot be read ({type(error).__name__})."
        raise StartupError(message) from None
    if credentials is None:
        raise StartupError("There is no service account token, and KUBECONFIG is not set.")
    return credentials


class KubernetesClient:
    def __init__(self) -> None:
        credentials = load_credentials()
        self._http = httpx.AsyncClient(
            base_url=credentials.server,
            headers=credentials.as_http_headers(),
            verify=credentials.as_ssl_context(),
            proxy=credentials.proxy_url,
            timeout=_TIMEOUT_SECONDS,
            trust_env=False,
        )

    async def close(self) -> None:
        await self._http.aclose()

    async def list_installed_kinds(self) -> set[str]:
        discovery = await self._send_request("GET", f"/apis/{GROUP}/{VERSION}")
        return {entry["kind"] for entry in discovery["resources"]} if discovery else set()

    async def read_secret(self, namespace: str, name: str) -> JsonObject | None:
        # An empty name or a dot segment would address another route.
        if not name.strip("."):
            return None
        path = f"/api/v1/namespaces/{namespace}/secrets/{quote(name, safe='')}"
        return await self._send_request("GET", path)

    async def read_resource(self, kind: Kind, namespace: str, name: str) -> JsonObject | None:
        return await self._send_request("GET", _build_path(kind, namespace, name))

    async def set_finalizers(self, kind: Kind, resource: JsonObject, finalizers: list[str]) -> bool:
        """Return False if `resource` no longer exists.

        Raise if it changed since it was read, so that no other finalizer is lost.
        """
        return await self._patch_field(
            kind, resource, "resourceVersion", "/metadata/finalizers", finalizers
        )

    async def set_status(self, kind: Kind, resource: JsonObject, status: JsonObject) -> None:
        await self._patch_field(kind, resource, "uid", "/status", status)

    async def _patch_field(
        self, kind: Kind, resource: JsonObject, precondition: str, pointer: str, value: object
    ) -> bool:
        metadata = resource["metadata"]
        operations = [
            {"op": "test", "path": f"/metadata/{precondition}", "value": metadata[precondition]},
            {"op": "add", "path": pointer, "value": value},
        ]
        path = _build_path(kind, metadata["namespace"], metadata["name"])
        subresource = "/status" if pointer == "/status" else ""
        return await self._send_request("PATCH", path + subresource, operations) is not None

    async def _send_request(
        self, method: str, path: str, patch: object = None
    ) -> JsonObject | None:
        """Return the response's JSON, or None if there is no such object."""
        headers = {"content-type": "application/json-patch+json"} if patch else {}
        try:
            response = await self._http.request(method, path, json=patch, headers=headers)
            if response.status_code == 401:
                # The kubelet rotates the service account's token.
                self._http.headers.update(load_credentials().as_http_headers())
                response = await self._http.request(method, path, json=patch, headers=headers)
        except httpx.HTTPError as error:
            raise KubernetesError(f"{method} {path} failed: {type(error).__name__}.") from None
        if response.status_code == 404:
            return None
        if not response.is_success:
            raise KubernetesError(f"{method} {path} failed: HTTP {response.status_code}.")
        body: JsonObject = response.json()
        return body


def _build_path(kind: Kind, namespace: str, name: str) -> str:
    return f"/apis/{GROUP}/{VERSION}/namespaces/{namespace}/{kind.plural}/{name}"
