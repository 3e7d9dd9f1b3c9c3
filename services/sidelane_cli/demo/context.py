"""The context objects passed to demo steps."""

import json
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx
import typer

from sidelane_cli.demo.sample_api import SampleApi
from sidelane_cli.errors import CommandError

_POLL_TIMEOUT_SECONDS = 30


@dataclass(frozen=True, repr=False)
class DemoSetup:
    sample: SampleApi
    env: dict[str, str]
    data_dir: Path


@dataclass(frozen=True, repr=False)
class DemoContext:
    sample: SampleApi
    api: httpx.Client
    # Shell commands that are printed at the end, for the user to try.
    suggestions: list[str] = field(default_factory=list)

    def send_request(
        self,
        method: str,
        path: str,
        body: object = None,
        expected_status: int = 200,
        *,
        bearer: str | None = None,
    ) -> Any:
        headers = {"Authorization": f"Bearer {bearer}"} if bearer else None
        response = self.api.request(method, path, json=body, headers=headers)
        if response.status_code != expected_status:
            raise CommandError(
                f"The demo's {method} {path} got {response.status_code}: {response.text}"
            )
        return response.json()

    def upsert_declaration(self, collection: str, body: dict[str, Any]) -> None:
        """Create or update `body` in `collection`. Name it `demo_...` to avoid user entries."""
        entry_path = f"{collection}/{body['name']}"
        if self.api.get(entry_path).is_success:
            self.send_request("PATCH", entry_path, body)
        else:
            self.send_request("POST", collection, body, expected_status=201)

    def poll_until(self, path: str, predicate: Callable[[Any], object]) -> Any:
        """Poll `path` until `predicate` accepts its JSON, and return that JSON."""
        deadline = time.monotonic() + _POLL_TIMEOUT_SECONDS
        while not ((response := self.api.get(path)).is_success and predicate(response.json())):
            if time.monotonic() > deadline:
                raise CommandError(f"The demo waited {_POLL_TIMEOUT_SECONDS} s for {path}.")
            time.sleep(0.05)
        return response.json()

    def suggest_post(self, path: str, body: object) -> None:
        self.suggestions.append(
            f'curl -s "$SIDELANE_URL{path}" \\\n'
            '  -H "Authorization: Bearer $SIDELANE_KEY" -H "Content-Type: application/json" \\\n'
            f"  -d {shlex.quote(json.dumps(body))}"
        )

    @staticmethod
    def print_heading(text: str) -> None:
        typer.secho(f"\n{text}", bold=True)

    @staticmethod
    def print_line(label: str, value: object) -> None:
        text = value if isinstance(value, str) else json.dumps(value)
        typer.echo(f"  {typer.style(label.ljust(22), fg='cyan')}{text}")
