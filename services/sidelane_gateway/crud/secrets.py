"""Encrypts the secrets of a declaration that is being written."""

from collections.abc import Mapping
from typing import Any

from sidelane_core.errors import make_validation_error
from sidelane_gateway.crud.context import CollectionContext
from sidelane_runtime.records import Record
from sidelane_validation.declaration import Declaration


async def seal_secrets(
    context: CollectionContext, record: Record[Any], spec: Declaration, previous: Record[Any] | None
) -> Mapping[str, str]:
    """Return the ciphertext of each secret in `spec`, reusing `previous` for unchanged ones."""
    unchanged, provided = {}, {}
    for path, secret in spec.collect_secrets().items():
        field = path.partition(".")[0]
        if not secret.is_unchanged:
            if len(secret.reveal()) > (max_chars := context.settings.max_variable_chars):
                raise make_validation_error(
                    field, f"{path} cannot be longer than {max_chars} characters."
                )
            provided[path] = secret
        elif previous is None or path not in previous.sealed:
            raise make_validation_error(field, f"{path} has no stored secret to keep.")
        elif has_new_origin(spec, previous.spec):
            # Otherwise an editor of the tool could redirect its secrets to their own server.
            raise make_validation_error(
                field, f"The origin changes, so {path} must be given again."
            )
        else:
            unchanged[path] = previous.sealed[path]
    return unchanged | await context.vault.seal_secrets(record.org, record.owner, provided)


def has_new_origin(spec: Declaration, previous_spec: Declaration) -> bool:
    return not set(enumerate(spec.get_origins())) <= set(enumerate(previous_spec.get_origins()))
