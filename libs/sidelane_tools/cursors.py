"""Encrypts a paging cursor that contains a variable, which masking would make unusable.

The caller receives a token in its place, and the pipeline decrypts it in the next call. A token is
valid only for the same tool, argument, caller and variables, so it cannot move a value elsewhere.
"""

import base64
import re
from typing import Any
from urllib.parse import unquote, unquote_plus

from sidelane_contracts.calls import ToolResult
from sidelane_core.errors import ServiceError
from sidelane_core.masking import Masker
from sidelane_core.masking.words import MASK
from sidelane_core.sensitive_values import Secret
from sidelane_runtime.vault_client import VaultClient
from sidelane_tools.header_masking import normalize_name
from sidelane_tools.prepared_call import PreparedCall
from sidelane_tools.results import build_variable_masker
from sidelane_validation.argument_styles import make_argument_error
from sidelane_validation.parameters import check_argument_locations

_ENCRYPTION_CONTEXT = "cursors"
# A token is one alphanumeric word, so that a short variable cannot match a part of it.
_TOKEN_PREFIX = "sidelanecursor"
_BINDING_CHARS = 16
# Each cursor costs one request to the vault.
_MAX_CURSORS = 8
# A short number is a page or an offset, which `mask_headers` keeps.
_SHORT_NUMBER = re.compile(r"[0-9]{1,7}")
_QUERY_ENTRY = re.compile(r"(?<=[?&])([^=&?#<>\s]{1,128})=([^&#<>\s]+)")


async def encrypt_cursors(
    vault: VaultClient, call: PreparedCall, result: ToolResult, secret_masker: Masker
) -> ToolResult:
    """Replace each cursor in the headers of `result` that contains a plain variable."""
    tool, headers = call.tool, dict(result.headers or {})
    if not tool.parameters.names or not (call.variables or tool.variable_requirements):
        return result
    arguments = {normalize_name(name): name for name in tool.parameters.names}
    candidates = [
        (header, *cursor)
        for header, value in headers.items()
        for cursor in _find_cursors(header, value, arguments)
    ]
    if not candidates:
        return result
    masker = build_variable_masker(call.variables, tool.variable_requirements)
    cursors = [
        (header, span, argument, cursor)
        for header, span, argument, cursor in candidates
        # A secret is never sent in a URL, so a cursor that contains one stays masked.
        if masker.mask_text(cursor) is not cursor
        and MASK not in cursor
        and secret_masker.mask_text(cursor) is cursor
    ]
    # In reverse, so that a replacement does not move the remaining spans.
    for header, (start, end), argument, cursor in reversed(cursors[:_MAX_CURSORS]):
        plaintext = {argument: Secret(_compute_binding(call) + cursor)}
        try:
            sealed = await vault.seal_secrets(call.caller.org, _ENCRYPTION_CONTEXT, plaintext)
        except ServiceError:
            # The tool has run, so its result is returned with the cursor masked.
            break
        token = _TOKEN_PREFIX + base64.b32encode(sealed[argument].encode()).decode().rstrip("=")
        headers[header] = headers[header][:start] + token + headers[header][end:]
    return result.model_copy(update={"headers": headers})


def has_cursor_token(call: PreparedCall) -> bool:
    return any(map(_is_token, call.target_arguments.values()))


async def decrypt_cursors(vault: VaultClient, call: PreparedCall) -> dict[str, Any]:
    """Return the target's arguments, with each token replaced by its cursor."""
    arguments, target = call.target_arguments, call.target
    for name, value in call.target_arguments.items():
        if _is_token(value):
            arguments = arguments | {name: await _decrypt_token(vault, call, name, value)}
            check_argument_locations(
                call.tool.name, target.argument_locations, target.parameters.required, arguments
            )
    return arguments


def _is_token(value: object) -> bool:
    return isinstance(value, str) and value.startswith(_TOKEN_PREFIX)


def _find_cursors(
    header: str, value: str, arguments: dict[str, str]
) -> list[tuple[tuple[int, int], str, str]]:
    """Return the span, argument name and text of each part of `value` that an argument takes."""
    if "?" in value:
        cursors = [
            (entry.span(2), argument, unquote_plus(entry[2]))
            for entry in _QUERY_ENTRY.finditer(value)
            if (argument := arguments.get(normalize_name(unquote(entry[1]))))
        ]
    else:
        # `X-Next-Page-Token` is for the argument `page_token`.
        words = header.split("-")
        suffixes = (normalize_name("".join(words[index:])) for index in range(1, len(words)))
        argument = next(filter(None, map(arguments.get, suffixes)), None)
        cursors = [((0, len(value)), argument, value)] if argument else []
    return [cursor for cursor in cursors if not _SHORT_NUMBER.fullmatch(cursor[2])]


async def _decrypt_token(vault: VaultClient, call: PreparedCall, name: str, token: str) -> str:
    encoded, plaintext = token.removeprefix(_TOKEN_PREFIX), ""
    try:
        ciphertext = base64.b32decode(encoded + "=" * (-len(encoded) % 8)).decode()
        opened = await vault.open_secrets(call.caller.org, _ENCRYPTION_CONTEXT, {name: ciphertext})
        plaintext = opened[name].reveal()
    except ValueError:
        pass
    except ServiceError as error:
        # The vault reports a ciphertext that it cannot decrypt as `internal`.
        if error.code not in ("internal", "no_encryption_key"):
            raise
    if plaintext[:_BINDING_CHARS] != _compute_binding(call):
        reason = "is not a cursor of this tool and these variables. Request the first page again"
        raise make_argument_error(name, reason)
    return plaintext[_BINDING_CHARS:]


def _compute_binding(call: PreparedCall) -> str:
    salt = f"{call.caller.principal} {call.tool.name}"
    return call.variables.compute_fingerprint(salt)[:_BINDING_CHARS]
