"""Starts the operator. kopf watches the resources, and the controllers reconcile them."""

import asyncio
import logging
import sys
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Any

import kopf

from sidelane import Client, UsageError
from sidelane_operator.controller import NamespaceController
from sidelane_operator.kinds import GROUP, KINDS, VERSION, Kind
from sidelane_operator.kubernetes import KubernetesClient, KubernetesError, load_credentials
from sidelane_operator.organization import OrganizationConnection
from sidelane_operator.reconciler import Reconciler
from sidelane_operator.settings import OperatorSettings
from sidelane_runtime.settings import StartupError, load_settings
from sidelane_runtime.telemetry.logs import configure_logs

log = logging.getLogger(__name__)


def run_service() -> int:
    """Run until SIGTERM or SIGINT, and return the exit status."""
    try:
        settings = load_settings(OperatorSettings)
        configure_logs("operator", settings.log_level)
        _validate_url(settings.url)
        asyncio.run(_run_operator(settings))
    except (StartupError, KubernetesError) as error:
        print(f"operator: {error}", file=sys.stderr)
        return 1
    except Exception:
        # A traceback would print a library's message, which may quote a Secret.
        log.exception("the operator stopped")
        return 1
    return 0


def _validate_url(url: str) -> None:
    try:
        Client(url, "unused").close()
    except UsageError as error:
        raise StartupError(f"SIDELANE_URL: {error}") from None


async def _run_operator(settings: OperatorSettings) -> None:
    async with AsyncExitStack() as stack:
        kubernetes = KubernetesClient()
        stack.push_async_callback(kubernetes.close)
        if missing := {kind.name for kind in KINDS} - await kubernetes.list_installed_kinds():
            raise StartupError(f"These CRDs are not installed: {', '.join(sorted(missing))}.")
        controllers = {}
        for namespace, name in settings.operator_namespaces.items():
            organization = OrganizationConnection(settings.url, name, settings.operator_keys_dir)
            stack.push_async_callback(organization.close)
            controllers[namespace] = NamespaceController(
                namespace,
                Reconciler(namespace, kubernetes, organization),
                settings.operator_resync_seconds,
            )
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(controller.run()) for controller in controllers.values()]
            # kopf waits for every task that starts after it, so the workers start first.
            await asyncio.sleep(0)
            await _watch_namespaces(settings, controllers)
            for task in tasks:
                task.cancel()


async def _watch_namespaces(
    settings: OperatorSettings, controllers: Mapping[str, NamespaceController]
) -> None:
    kopf_settings = kopf.OperatorSettings()
    # Neither Kubernetes events nor cluster-wide permissions are needed.
    kopf_settings.posting.enabled = False
    kopf_settings.scanning.disabled = True
    host = settings.operator_host
    host = f"[{host}]" if ":" in host else host
    await kopf.operator(
        registry=_build_registry(controllers),
        settings=kopf_settings,
        namespaces=list(controllers),
        standalone=True,
        liveness_endpoint=f"http://{host}:{settings.operator_port}/healthz",
    )


def _build_registry(controllers: Mapping[str, NamespaceController]) -> kopf.OperatorRegistry:
    """Register only event handlers. For any other, kopf copies the object to an annotation."""
    registry = kopf.OperatorRegistry()

    @kopf.on.login(registry=registry)
    async def log_in(**_: Any) -> kopf.ConnectionInfo:
        return load_credentials()

    @kopf.on.event("v1", "secrets", registry=registry)
    async def observe_secret(event: Any, **_: Any) -> None:
        metadata = event["object"]["metadata"]
        controllers[metadata["namespace"]].observe_secret(
            metadata["name"], metadata["resourceVersion"], is_deleted=event["type"] == "DELETED"
        )

    def register_kind(kind: Kind) -> None:
        @kopf.on.event(GROUP, VERSION, kind.plural, id=kind.plural, registry=registry)
        async def observe_resource(event: Any, **_: Any) -> None:
            controllers[event["object"]["metadata"]["namespace"]].observe_resource(
                kind, event["object"], is_deleted=event["type"] == "DELETED"
            )

    for kind in KINDS:
        register_kind(kind)
    return registry
