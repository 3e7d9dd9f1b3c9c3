"""The reconciler, with a mock Kubernetes API and a fake API client."""

from types import SimpleNamespace
from unittest.mock import AsyncMock

import httpx
import kopf
import pytest

from sidelane_operator import kubernetes
from sidelane_operator.kinds import KINDS
from sidelane_operator.reconciler import Outcome, Reconciler, ResourceKey

KEY = ResourceKey(next(kind for kind in KINDS if kind.name == "Toolset"), "shop")
METADATA = {"namespace": "team", "name": "shop", "uid": "1", "resourceVersion": "1"}
RESOURCE = {"metadata": METADATA | {"generation": 1}, "spec": {"tools": []}}


@pytest.fixture
def create_reconciler(monkeypatch):
    def create(patch_status, member_ids=()):
        def handle_request(request):
            return httpx.Response(patch_status if request.method == "PATCH" else 200, json=RESOURCE)

        http = httpx.AsyncClient(
            base_url="http://kubernetes.test", transport=httpx.MockTransport(handle_request)
        )
        credentials = kopf.ConnectionInfo(server="http://kubernetes.test")
        monkeypatch.setattr(kubernetes, "load_credentials", lambda: credentials)
        monkeypatch.setattr(httpx, "AsyncClient", lambda **_: http)
        member = {"set": "kubernetes:team/Toolset/shop", "version": 1, "is_owner_revoked": False}
        members = [member | {"id": member_id} for member_id in member_ids]
        client = SimpleNamespace(
            request=AsyncMock(return_value={"data": members}), apply=AsyncMock()
        )
        organization = SimpleNamespace(get_client=AsyncMock(return_value=client))
        return Reconciler("team", kubernetes.KubernetesClient(), organization), client

    return create


def build_change(action):
    return SimpleNamespace(action=action, id="new", version=1, error=None, warnings=[])


async def test_resource_that_is_deleted_before_it_has_a_finalizer_is_not_applied(create_reconciler):
    reconciler, client = create_reconciler(patch_status=404)
    client.apply.return_value = [build_change("created")]

    assert await reconciler.reconcile_resource(KEY, force=False) is None
    client.apply.assert_not_awaited()


@pytest.mark.parametrize("first_action", ["created", "unchanged"])
async def test_rename_is_reported_as_a_change(create_reconciler, first_action):
    reconciler, client = create_reconciler(patch_status=200, member_ids=["old"])
    client.apply.side_effect = [
        [build_change(first_action)],
        [build_change("unchanged"), build_change("deleted")],
    ]

    assert await reconciler.reconcile_resource(KEY, force=False) == Outcome(has_changes=True)
