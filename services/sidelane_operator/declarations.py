"""Converts a custom resource to an entry for `/apply`."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

from sidelane import Declared
from sidelane_operator.kinds import JsonObject, Kind
from sidelane_operator.schemas import (
    get_map_value_schema,
    get_tag_values,
    is_secret_schema,
    list_variants,
)
from sidelane_validation.evaluation import EvalSuite, Scenario

FieldPath = tuple[str | int, ...]


class ReconcileError(Exception):
    """A failure for the `Ready` condition. Its message contains no secret."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class SecretReference(NamedTuple):
    path: FieldPath
    name: str
    key: str


def find_secret_references(kind: Kind, spec: JsonObject) -> list[SecretReference]:
    """Raise if `spec` has a literal secret, or a reference in a field that is not secret.

    The API's errors may quote the value of a field that is not secret.
    """
    return list(_iter_references(spec, [kind.schema], kind.schema, ()))


def build_declaration(
    kind: Kind, resource: JsonObject, secret_values: Mapping[FieldPath, str]
) -> Declared:
    body = {"name": resource["metadata"]["name"], **deepcopy(resource.get("spec", {}))}
    for path, value in secret_values.items():
        parent: Any = reduce(getitem, path[:-1], body)
        parent[path[-1]] = value
    collection = kind.collection
    if kind.model is Scenario:
        collection = f"{EvalSuite.collection}/{body.pop('suite', '')}/scenarios"
    return Declared(collection=collection, body=body, secrets=list(map(list, secret_values)))


def _iter_references(
    value: object, schemas: list[JsonObject], root: JsonObject, path: FieldPath
) -> Iterator[SecretReference]:
    variants = [variant for schema in schemas for variant in list_variants(schema, root)]
    is_secret = bool(variants) and all(map(is_secret_schema, variants))
    dotted_path = ".".join(map(str, ("spec", *path)))
    match value:
        case {"secretKeyRef": {"name": str(name), "key": str(key)}}:
            if not is_secret:
                message = f"{dotted_path} is not a secret field, so its value would be readable."
                raise ReconcileError("Invalid", message)
            yield SecretReference(path, name, key)
        case _ if is_secret and value is not None:
            message = f"{dotted_path} must be a secretKeyRef, with name and key."
            raise ReconcileError("Invalid", message)
        case dict():
            # With an unknown tag, the API's error about the tag is the useful one.
            variants = [
                variant
                for variant in variants
                if value.get("type") in (get_tag_values(variant) or ())
            ] or variants
            for field, item in value.items():
                item_schemas = [
                    schema
                    for variant in variants
                    if (
                        schema := variant.get("properties", {}).get(field)
                        or get_map_value_schema(variant)
                    )
                ]
                yield from _iter_references(item, item_schemas, root, (*path, field))
        case list():
            item_schemas = [variant["items"] for variant in variants if "items" in variant]
            for index, item in enumerate(value):
                yield from _iter_references(item, item_schemas, root, (*path, index))
