"""The form engine without services, using in-process lookups."""

import asyncio
import hashlib
import hmac
import json

from sidelane_forms.definitions.loader import load_definitions
from sidelane_forms.definitions.roles import build_user
from sidelane_forms.definitions.schema import Config
from sidelane_forms.engine.engine import Engine
from sidelane_forms.errors import EvaluationError
from sidelane_forms.expressions.lookup_protocol import Credential, HttpResponse
from tests.harness.forms import build_form, write_yaml


class FakeLookups:
    """`responses` maps part of a URL, query, path or function name to a value or a callable."""

    def __init__(self, responses=None, delay=0):
        self.responses = responses or {}
        self.delay = delay
        self.recorded_requests = []

    async def _find_response(self, subject, *details):
        self.recorded_requests.append((subject, *details))
        if self.delay:
            await asyncio.sleep(self.delay)
        for substring, response in self.responses.items():
            if substring in subject:
                return response(subject, *details) if callable(response) else response
        raise EvaluationError("no stand-in")

    async def find_credential(self, name):
        return None if name == "unknown" else Credential(name, "robot", f"{name}-password")

    async def send_http(self, method, url, headers, body):
        response = await self._find_response(url, method, headers, body)
        return HttpResponse(
            response if isinstance(response, str) else json.dumps(response), {"etag": "1"}
        )

    async def run_query(self, database, text, values):
        return await self._find_response(text, values, database)

    async def run_ssh(self, user, host, command):
        return await self._find_response(command, user, host)

    read_yaml = read_json = list_directory = resolve_dns = call_custom_function = _find_response


async def compute_test_digest(data):
    return hmac.new(b"a test's key", data, hashlib.sha256).hexdigest()


class FormDriver:
    """Loads forms through real files, and resolves them."""

    def __init__(self, directory, sandbox):
        self.directory = directory
        self.sandbox = sandbox

    def load_form(self, *fields, subforms=(), constants=None, **properties):
        write_yaml(self.directory / "config.yaml", {"constants": constants or {}})
        write_yaml(
            self.directory / "forms/f.yaml", [build_form("f", *fields, **properties), *subforms]
        )
        definitions = load_definitions(self.directory)
        assert not definitions.errors
        return definitions.forms["f"]

    async def resolve_form(self, loaded_form, values=None, lookups=None, **options):
        user = build_user(Config(), "ann", ["local/staff"])
        engine = Engine(self.sandbox, lookups or FakeLookups())
        return await engine.resolve_form(loaded_form, user, values or {}, **options)

    async def __call__(self, *fields, values=None, lookups=None, **properties):
        return await self.resolve_form(self.load_form(*fields, **properties), values, lookups)
