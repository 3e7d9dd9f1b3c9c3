"""The process that runs JavaScript and jq for the sandbox.

It reads batches of jobs and responds to each job when it finishes. If a job exceeds its CPU time
limit, the kernel terminates the process: jq cannot be interrupted in any other way.
"""

import json
import marshal
import os
import re
import resource
import select
import signal
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any

import _quickjs  # type: ignore[import-not-found]
import jq  # type: ignore[import-not-found]

_MAX_SCRIPT_MEMORY_BYTES = 128 * 2**20
_MAX_PROCESS_MEMORY_BYTES = 1024 * 2**20
_MAX_RESPONSE_BYTES = 32 * 2**20
_IDLE_SECONDS = 0.002
_SCRIPT_DIRECTORY = Path(__file__).parent
_SCRIPTS = ("helpers.js", "dates.js", "run.js")

# `leaf_paths` was removed in jq 1.7, and real forms use it.
_JQ_ADDITIONS = {
    "leaf_paths": "paths(scalars)",
    "fn2KB": "./1024",
    "fn2MB": "./1048576",
    "fn2GB": "./1073741824",
    "fnRound0": ".+0.5|floor",
    "fnRound1": ".*10+0.5|floor/10",
    "fnRound2": ".*100+0.5|floor/100",
    "fnRound": ".*100+0.5|floor/100",
}
_JQ_STRING = re.compile(r'"(?:\\.|[^"\\])*+"')
_LONE_SURROGATE = re.compile(r"(\\\\)|\\ud[89a-f][0-9a-f]{2}")


@lru_cache(maxsize=1024)
def _compile_jq_program(filter_template: str) -> Any:
    definitions = "".join(
        f"def {name}: {body};" for name, body in _JQ_ADDITIONS.items() if name in filter_template
    )
    return jq.compile(f"{definitions} .[0] as $__s | .[1] | {filter_template}")


def _extract_strings(text: str) -> tuple[str, str]:
    """Return the filter `text` with its string literals parameterized, and those literals.

    Compiling takes a hundred times as long as running, so filters that differ only in their
    strings share one program, which receives the strings as input.
    """
    if "\\(" in text or "#" in text or "@" in text:
        return text, ""
    strings: list[str] = []

    def extract_string(match: re.Match[str]) -> str:
        strings.append(match[0])
        return f'"\\($__s[{len(strings) - 1}])"'

    return _JQ_STRING.sub(extract_string, text), ",".join(strings)


class _Interpreters:
    def __init__(self) -> None:
        self._library = "\n".join((_SCRIPT_DIRECTORY / name).read_text() for name in _SCRIPTS)
        self._session = 0
        self._context: Any = None
        self._spare_context: Any = None
        self._serialized_inputs: dict[int, str] = {}

    def begin_batch(self, session: int) -> None:
        # Discard the context, so no state from one caller's expressions reaches the next caller.
        if session != self._session:
            self._session, self._context = session, None
        self._serialized_inputs = {}

    def jq(self, text: str, value: Any) -> list[Any]:
        filter_template, strings = _extract_strings(text)
        if id(value) not in self._serialized_inputs:
            self._serialized_inputs[id(value)] = json.dumps(value)
        source = f"[[{strings}],{self._serialized_inputs[id(value)]}]"
        return list(_compile_jq_program(filter_template).input_text(source))

    def script(self, source: str, request: Any) -> Any:
        response = self._get_js_context().get("__run")(source, json.dumps(request))
        return json.loads(_LONE_SURROGATE.sub(lambda match: match[1] or "\ufffd", response))

    def test(self, pattern: str, text: str) -> Any:
        return self._get_js_context().get("__test")(json.dumps([pattern, text]))

    def _get_js_context(self) -> Any:
        if self._context is None:
            self.create_spare_context()
            self._context, self._spare_context = self._spare_context, None
        return self._context

    def create_spare_context(self) -> None:
        """Create the JavaScript context for the next session."""
        if self._spare_context is None:
            context = _quickjs.Context()
            context.set_memory_limit(_MAX_SCRIPT_MEMORY_BYTES)
            context.eval(f"(() => {{{self._library}}})()")
            self._spare_context = context


def _run_job(interpreters: _Interpreters, kind: str, code: str, data: Any) -> bytes:
    try:
        response = marshal.dumps((True, getattr(interpreters, kind)(code, data)))
    except (ValueError, MemoryError, RecursionError, _quickjs.JSException) as error:
        response = marshal.dumps((False, str(error).partition("\n")[0][:300] or "out of memory"))
    if len(response) > _MAX_RESPONSE_BYTES:
        return marshal.dumps(
            (False, f"the result is larger than {_MAX_RESPONSE_BYTES // 2**20} MB")
        )
    return response


def main(cpu_seconds: float) -> None:
    os.environ.pop("PYTHONPATH", None)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":
        resource.setrlimit(
            resource.RLIMIT_AS, (_MAX_PROCESS_MEMORY_BYTES, _MAX_PROCESS_MEMORY_BYTES)
        )
    interpreters = _Interpreters()
    requests, responses = sys.stdin.buffer, sys.stdout.buffer
    while size := int.from_bytes(requests.read(4)):
        session, jobs = marshal.loads(requests.read(size))
        interpreters.begin_batch(session)
        for job in jobs:
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
            response = _run_job(interpreters, *job)
            responses.write(len(response).to_bytes(4) + response)
            responses.flush()
        signal.setitimer(signal.ITIMER_PROF, 0)
        if not select.select([requests], [], [], _IDLE_SECONDS)[0]:
            interpreters.create_spare_context()


if __name__ == "__main__":
    main(float(sys.argv[1]))
