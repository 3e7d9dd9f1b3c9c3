"""The DNS and SSH helpers."""

import asyncio
import os
import re
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress

import dns.asyncresolver
import dns.exception
import dns.resolver

from sidelane_forms.errors import EvaluationError
from sidelane_forms.js_values import JsonValue

_MAX_OUTPUT_BYTES = 4 * 2**20
_SSH_ERROR_EXIT_CODE = 255


async def resolve_name(host: str, record_type: str) -> list[JsonValue]:
    try:
        records = await dns.asyncresolver.resolve(host, record_type, lifetime=5)
    except dns.resolver.NXDOMAIN, dns.resolver.NoAnswer:
        return []
    except dns.exception.DNSException as error:
        raise EvaluationError(f"the DNS lookup failed ({type(error).__name__})") from None
    return [_serialize_record(record_type, record) for record in records]


def _serialize_record(record_type: str, record: JsonValue) -> JsonValue:
    match record_type:
        case "MX":
            return {"exchange": record.exchange.to_text(True), "priority": record.preference}
        case "SRV":
            numbers = {key: getattr(record, key) for key in ("port", "priority", "weight")}
            return {"name": record.target.to_text(True), **numbers}
        case "TXT":
            return [part.decode(errors="replace") for part in record.strings]
    return record.to_text().removesuffix(".")


async def run_over_ssh(user: str, host: str, command: str) -> list[str]:
    """Run `command` on `host`, which must be in the service user's `known_hosts`."""
    if not all(re.fullmatch(r"\w[\w.:-]*", name) for name in (user, host)):
        raise EvaluationError("the SSH user or host is not a plain name")
    options = ("-oBatchMode=yes", "-oStrictHostKeyChecking=yes", "-oConnectTimeout=5")
    env = {key: os.environ[key] for key in ("PATH", "HOME", "SSH_AUTH_SOCK") if key in os.environ}
    try:
        process = await asyncio.create_subprocess_exec(
            *("ssh", *options, "-l", user, "--", host, command),
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=DEVNULL,
            env=env,
        )
    except OSError, ValueError:
        raise EvaluationError("the ssh program could not be started") from None
    assert process.stdout
    try:
        await process.stdout.readexactly(_MAX_OUTPUT_BYTES + 1)
        raise EvaluationError(f"the command printed more than {_MAX_OUTPUT_BYTES // 2**20} MB")
    except asyncio.IncompleteReadError as end_of_output:
        exit_code = await process.wait()
        if exit_code == _SSH_ERROR_EXIT_CODE:
            raise EvaluationError(
                "the SSH host is unreachable, unknown or rejected the login"
            ) from None
        return [*end_of_output.partial.decode(errors="replace").splitlines(), f"exit({exit_code})"]
    finally:
        with suppress(ProcessLookupError):
            process.kill()
