"""Secret placeholders that belong to a specific version of a declaration.

A replaced secret is not retained. A placeholder from an earlier version therefore carries the
`secret_id` of the secret that it stood for, and is accepted only while that secret is stored.
"""

from collections.abc import Callable, Mapping
from typing import Any

from sidelane_core.errors import make_validation_error
from sidelane_runtime.records import Record
from sidelane_runtime.records.documents import RecordVersionDocument
from sidelane_runtime.records.storage import RecordStorage

Fields = dict[str, Any]

# The top-level fields that contain secrets in the versioned collections.
_SECRET_FIELDS = (
    "auth",
    "discovery_auth",
    "install_values",
    "api_key",
    "client_secret",
    "confirmation",
)
# The longest secret path is `install_values.NAME.value`.
_MAX_PATH_LENGTH = 3


def get_secret_ids(record: Record[Any], version: RecordVersionDocument) -> Mapping[str, str]:
    """Return the secret ids of a `record_versions` document. Older documents have none."""
    if version["version"] == record.version:
        return record.compute_secret_ids()
    return dict(version.get("secret_ids", ()))


def tag_placeholders(fields: Fields, secret_ids: Mapping[str, str]) -> Fields:
    """Add a `secret_id` to each placeholder that has none. It is null if it is unknown."""

    def add_secret_id(path: str, placeholder: Fields) -> Fields:
        return placeholder | {"secret_id": placeholder.get("secret_id", secret_ids.get(path))}

    return _map_placeholders(fields, add_secret_id)


async def tag_stale_placeholders(
    storage: RecordStorage, current: Record[Any], body: Fields
) -> Fields:
    """Tag the placeholders of a GET response whose `id` or `version` differs from `current`."""
    record_id, version = body.get("id", current.id), body.get("version", current.version)
    if not current.model.has_version_history or (record_id, version) == (
        current.id,
        current.version,
    ):
        return body
    secret_ids: Mapping[str, str] = {}
    if record_id == current.id and isinstance(version, int) and 0 < version < current.version:
        for document in await storage.read_versions(current.id, version + 1, 1):
            secret_ids = get_secret_ids(current, document)
    return tag_placeholders(body, secret_ids)


def resolve_placeholders(fields: Fields, previous: Record[Any] | None) -> Fields:
    """Remove each `secret_id`, and reject one that does not identify the secret in `previous`."""
    stored_ids = previous.compute_secret_ids() if previous else {}

    def remove_secret_id(path: str, placeholder: Fields) -> Fields:
        if "secret_id" not in placeholder:
            return placeholder
        is_stored = path in stored_ids and stored_ids[path] == placeholder["secret_id"]
        # An install value's own `value` takes precedence over its placeholder.
        if not is_stored and "value" not in placeholder:
            alternative = ', or {"$keep": true} for the current one' if path in stored_ids else ""
            message = (
                f"{path} is a placeholder from another version, whose secret cannot be restored. "
                f"Send the secret again{alternative}."
            )
            raise make_validation_error(path.partition(".")[0], message)
        return {key: value for key, value in placeholder.items() if key != "secret_id"}

    return _map_placeholders(fields, remove_secret_id)


def _map_placeholders(fields: Fields, transform: Callable[[str, Fields], Fields]) -> Fields:
    """Copy `fields`, with `transform(secret_path, placeholder)` in place of each placeholder."""

    def map_value(path: tuple[str, ...], value: Any) -> Any:
        if not isinstance(value, dict) or len(path) > _MAX_PATH_LENGTH:
            return value
        value = {key: map_value((*path, key), item) for key, item in value.items()}
        if value.get("has_value") is not True:
            return value
        # A secret install value reads back with `has_value` in place of `value`.
        is_install_value = path[0] == "install_values" and len(path) == 2
        return transform(".".join((*path, "value") if is_install_value else path), value)

    field_names = (name for name in _SECRET_FIELDS if name in fields)
    return fields | {name: map_value((name,), fields[name]) for name in field_names}
