"""Builds the fields that restore an earlier version of a declaration."""

from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

from pydantic_core import from_json

from sidelane_core.errors import ErrorDetail, combine_errors, make_validation_error
from sidelane_core.parsing import parse_model
from sidelane_core.sensitive_values import Secret
from sidelane_gateway.crud.placeholders import Fields, get_secret_ids
from sidelane_gateway.crud.secrets import has_new_origin
from sidelane_runtime.records import Record
from sidelane_runtime.records.documents import RecordVersionDocument


def build_restored_fields(
    current: Record[Any], version: RecordVersionDocument, secrets: Mapping[str, Secret]
) -> Fields:
    """Return the fields of `version`, with `secrets` at their paths.

    Raises one error for each secret that is neither in `secrets` nor still stored.
    """
    fields: Fields = from_json(version["text"])
    spec = parse_model(current.model, fields)
    paths = spec.collect_secrets().keys()
    if not secrets.keys() <= paths:
        message = f"secrets may only name this version's secrets: {', '.join(paths) or 'none'}."
        raise make_validation_error("secrets", message)
    stored_ids, version_ids = current.compute_secret_ids(), get_secret_ids(current, version)
    is_new_origin = has_new_origin(spec, current.spec)

    def find_obstacle(path: str) -> str | None:
        if path in secrets and not secrets[path].is_unchanged:
            return None
        if path not in stored_ids:
            return "it is no longer stored"
        if is_new_origin:
            return "this version sends it to another origin"
        if path not in secrets and version_ids.get(path) != stored_ids[path]:
            return "it may have been replaced since this version"
        return None

    errors = [
        ErrorDetail(
            "secrets", f"The secret {path} must be given again: {obstacle}.", f"secrets.{path}"
        )
        for path in paths
        if (obstacle := find_obstacle(path))
    ]
    if errors:
        raise combine_errors("invalid_request", errors)
    for path, secret in secrets.items():
        *parent_keys, key = path.split(".")
        reduce(getitem, parent_keys, fields)[key] = secret
    return fields
