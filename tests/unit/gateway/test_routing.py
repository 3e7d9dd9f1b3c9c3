"""Typed routes, served through `App` on an in-process ASGI transport."""

import asyncio
from types import SimpleNamespace
from typing import Annotated

import httpx
import pytest
from fastapi import APIRouter
from pydantic import BaseModel

from sidelane_core.errors import ServiceError
from sidelane_core.fair_share import FairCounter
from sidelane_core.memory_budget import MemoryBudget
from sidelane_gateway.http import openapi
from sidelane_gateway.http.api import build_api
from sidelane_gateway.http.app import GatewayApp
from sidelane_gateway.http.context import RawRoute
from sidelane_gateway.http.dependencies import Manager
from sidelane_gateway.http.routing import BodyOptions, JsonBody, create_router


@pytest.fixture(autouse=True)
def unregister_widget():
    """The registry is global, so `Widget` would appear in other tests' OpenAPI documents."""
    yield
    openapi._REGISTERED_MODELS.pop("Widget", None)


class Widget(BaseModel):
    size: int


class FakeGateway:
    """Treats the API key as the name of the caller's only scope."""

    def __init__(self, is_overloaded):
        self.settings = SimpleNamespace(max_body_seconds=5)
        self.runtime = SimpleNamespace(settings=SimpleNamespace(max_request_bytes=100))
        self.body_budget = MemoryBudget(1)
        self.admission = SimpleNamespace(
            try_acquire=lambda: not is_overloaded,
            try_acquire_reserve=lambda org: False,
            is_busy=False,
            org_requests=FairCounter(),
            release=lambda: None,
            delay_rejection=lambda: asyncio.sleep(0),
        )

    def admit_identity(self, identity):
        return identity

    def build_challenge(self, *_):
        return b"Bearer"

    async def identify_credential(self, key, *_):
        def require_scope(scope):
            if scope != key:
                raise ServiceError("forbidden", "The key lacks the scope.")

        if key is None:
            raise ServiceError("unauthenticated", "No key was sent.")
        return SimpleNamespace(caller=SimpleNamespace(org="acme", require_scope=require_scope))


async def write_code_only(context, error):
    await context.send_response(error.status, error.code.encode())


def create_app(raw_routes=(), is_overloaded=False):
    router = create_router(include_in_schema=False)
    custom_router = create_router(include_in_schema=False, write_error=write_code_only)

    @router.post("/widgets")
    async def create_widget(body: JsonBody[Widget], caller: Manager) -> Widget:
        return body

    @custom_router.post("/custom/{name}")
    async def create_small_widget(body: Annotated[Widget, BodyOptions(max_bytes=5)]) -> Widget:
        return body

    api = build_api([router, custom_router], raw_routes)
    return GatewayApp(FakeGateway(is_overloaded), raw_routes, api)


async def send_post(app, path, content, key="manage"):
    headers = {"content-type": "text/plain"} | ({"x-api-key": key} if key else {})
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        return await client.post(f"http://gateway{path}", content=content, headers=headers)


async def test_body_is_parsed_as_json_whatever_the_content_type():
    response = await send_post(create_app(), "/widgets", b'{"size": 3}')
    assert (response.status_code, response.json()) == (200, {"size": 3})


@pytest.mark.parametrize(("key", "expected_status"), [(None, 401), ("read", 403)])
async def test_key_and_scope_are_checked_before_the_body_is_read(key, expected_status):
    async def generate_body():
        pytest.fail("The body was read.")
        yield b""

    response = await send_post(create_app(), "/widgets", generate_body(), key)
    assert response.status_code == expected_status


@pytest.mark.parametrize(
    ("content", "expected_code"),
    [
        (b'{"size": canary', "malformed"),
        (b'["canary"]', "invalid_request"),
        (b'{"size": "canary"}', "invalid_request"),
        (b"canary" * 20, "too_large"),
    ],
)
async def test_invalid_body_is_rejected_without_its_values(content, expected_code):
    response = await send_post(create_app(), "/widgets", content)
    assert response.json()["code"] == expected_code
    assert "canary" not in response.text


@pytest.mark.parametrize(
    ("is_overloaded", "expected_body"), [(False, "too_large"), (True, "overloaded")]
)
async def test_router_error_format_is_used(is_overloaded, expected_body):
    response = await send_post(create_app(is_overloaded=is_overloaded), "/custom/a", b'{"size": 3}')
    assert response.text == expected_body


async def test_wrong_method_on_a_raw_route_returns_405():
    app = create_app([RawRoute(["GET"], "/raw", handler=None, operation={})])
    assert (await send_post(app, "/raw", b"")).status_code == 405


async def test_disconnect_cancels_the_handler_on_plain_asgi():
    messages, cancelled = asyncio.Queue(), asyncio.Event()

    async def wait_forever(context):
        with context.cancel_on_disconnect():
            messages.put_nowait({"type": "http.disconnect"})
            try:
                await asyncio.Future()
            finally:
                cancelled.set()

    app = create_app([RawRoute(["GET"], "/raw", wait_forever, operation={})])
    async with asyncio.timeout(5):
        await app(
            {"type": "http", "method": "GET", "path": "/raw", "headers": []}, messages.get, None
        )
    assert cancelled.is_set()


def test_route_without_operation_id_is_rejected():
    async def list_widgets() -> None: ...

    with pytest.raises(TypeError, match="no operation_id"):
        create_router().get("/widgets")(list_widgets)


def test_plain_router_is_rejected():
    with pytest.raises(TypeError, match="create_router"):
        build_api([APIRouter()], [])


def test_fastapi_body_parameter_is_rejected():
    async def create_widget(body: Widget) -> None: ...

    with pytest.raises(TypeError, match="JsonBody"):
        create_router().post("/widgets", operation_id="create_widget")(create_widget)
