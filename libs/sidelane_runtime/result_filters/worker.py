"""The process that compiles and runs jq filters. It has no environment and cannot open a file.

A request is a filter and its JSON input, or None to compile only. A response is a status and text.
"""

import marshal
import os
import re
import resource
import signal
import sys
from functools import lru_cache
from typing import Any

lazy import jq  # type: ignore[import-not-found]

from sidelane_runtime.worker_pool import LENGTH_PREFIX_BYTES

_MIB = 2**20
MAX_MEMORY_BYTES = 768 * _MIB
MAX_OUTPUT_BYTES = 16 * _MIB
_CPU_SECONDS = 1.0
_CPU_SECONDS_PER_MIB = 0.5

_BLOCKED_FUNCTIONS = (
    *("env", "input", "inputs", "input_filename", "input_line_number", "modulemeta"),
    *("get_search_list", "get_jq_origin", "get_prog_origin", "halt", "halt_error", "halt_error(f)"),
)
# jq drops unused definitions, so each of these fails to compile only if the filter calls it.
# `import` and `include` are syntax errors after a definition.
_PRELUDE = "".join(
    f"def {signature}: blocked_{signature.partition('(')[0]};" for signature in _BLOCKED_FUNCTIONS
)
_PRELUDE += " {} as $ENV |\n"
_LOCATION = re.compile(r"(?<=, line )\d+")


@lru_cache(maxsize=256)
def _compile_filter(source: str) -> Any:
    # Compiled alone first, so that unbalanced brackets cannot pair with those around it.
    jq.compile(_PRELUDE + source)
    # `tojson` keeps the digits of a large integer, which a conversion to Python would round.
    return jq.compile(f"{_PRELUDE}[({source}\n\n)] | if length == 1 then .[0] else . end | tojson")


def _describe_compile_error(error: ValueError) -> str:
    message = str(error).partition("\n")[0].removeprefix("jq: error: ").removesuffix(":")
    if message.startswith("blocked_"):
        return f"{message.removeprefix('blocked_').partition('/')[0]} is not available"
    return _LOCATION.sub(lambda line: str(int(line[0]) - 1), message).replace(" <top-level>,", "")


def _run_job(source: str, document: bytes | None) -> tuple[str, bytes]:
    try:
        program = _compile_filter(source)
    except ValueError as error:
        return "invalid", _describe_compile_error(error)[:300].encode()
    if document is None:
        return "ok", b""
    try:
        output = program.input_text(document.decode()).first().encode()
    except ValueError:
        # jq's message quotes the start of a value, which masking would not recognise.
        return "failed", b""
    return ("ok", output) if len(output) <= MAX_OUTPUT_BYTES else ("too_large", b"")


def _restrict_process() -> None:
    _run_job(".", b"null")
    os.environ.clear()
    # A core dump would contain the result.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))


def _serve_request(size: int) -> None:
    source, document = marshal.loads(sys.stdin.buffer.read(size))
    # SIGPROF terminates the process, even inside native code.
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS + _CPU_SECONDS_PER_MIB * size / _MIB)
    response = marshal.dumps(_run_job(source, document))
    signal.setitimer(signal.ITIMER_PROF, 0)
    sys.stdout.buffer.writelines([len(response).to_bytes(LENGTH_PREFIX_BYTES), response])
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    _restrict_process()
    while request_size := int.from_bytes(sys.stdin.buffer.read(LENGTH_PREFIX_BYTES)):
        _serve_request(request_size)
