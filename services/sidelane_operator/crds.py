"""Generates the CustomResourceDefinitions from the API's models.

A CRD's schema must be structural, so it describes only fields and types, and merges the variants
of a union. The API enforces every other rule.
"""

from collections import defaultdict

from sidelane_operator.kinds import GROUP, KINDS, VERSION, JsonObject, Kind
from sidelane_operator.schemas import (
    get_map_value_schema,
    get_tag_values,
    is_secret_schema,
    list_variants,
)
from sidelane_validation.evaluation import Scenario
from sidelane_validation.publication import Publication

# Otherwise Kubernetes would silently drop a misspelt field, which the API rejects.
_PRESERVE_UNKNOWN = {"x-kubernetes-preserve-unknown-fields": True}
_STRING = {"type": "string"}
_INTEGER = {"type": "integer"}
_SECRET_REFERENCE = {
    "type": "object",
    "description": "A key of a Secret in this namespace.",
    "required": ["secretKeyRef"],
    "properties": {
        "secretKeyRef": {
            "type": "object",
            "required": ["name", "key"],
            "properties": {"name": _STRING, "key": _STRING},
        }
    },
}
_CONDITION_FIELDS = "type", "status", "reason", "message", "lastTransitionTime"
_STATUS = {
    "type": "object",
    "properties": {
        "observedGeneration": _INTEGER,
        "id": _STRING | {"description": "The declaration's id."},
        "version": _INTEGER | {"description": "The declaration's version."},
        "secretVersions": {
            "type": "object",
            "description": "The resourceVersion of each Secret that was read.",
            "additionalProperties": _STRING,
        },
        "conditions": {
            "type": "array",
            "items": {
                "type": "object",
                "properties": dict.fromkeys(_CONDITION_FIELDS, _STRING)
                | {"observedGeneration": _INTEGER},
            },
        },
    },
}
_READY_PATH = '.status.conditions[?(@.type=="Ready")]'
_COLUMNS = [
    {"name": "Ready", "type": "string", "jsonPath": f"{_READY_PATH}.status"},
    {"name": "Version", "type": "integer", "jsonPath": ".status.version"},
    {"name": "Message", "type": "string", "jsonPath": f"{_READY_PATH}.message"},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
]


def build_crds() -> list[JsonObject]:
    return [_build_crd(kind) for kind in KINDS]


def _build_crd(kind: Kind) -> JsonObject:
    schema = {
        "type": "object",
        "description": f"An entry of Sidelane's collection {kind.collection}.",
        "properties": {"spec": _build_spec_schema(kind), "status": _STATUS},
    }
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": _COLUMNS,
        "schema": {"openAPIV3Schema": schema},
    }
    # Deleting a CRD deletes its resources, and therefore their declarations.
    annotations = {
        "helm.sh/resource-policy": "keep",
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}", "annotations": annotations},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind.name, "plural": kind.plural, "categories": ["sidelane"]},
            "versions": [version],
        },
    }


def _build_spec_schema(kind: Kind) -> JsonObject:
    schema = _convert_schemas([kind.schema], kind.schema)
    properties = schema["properties"]
    properties["name"] = _STRING | {
        "description": "The declaration's name. Default: metadata.name."
    }
    required = [name for name in schema.pop("required", ()) if name != "name"]
    if kind.model is Scenario:
        properties["suite"] = _STRING | {"description": "The name of its evaluation suite."}
        required.append("suite")
    if kind.model is Publication:
        # The server derives this field from the published tool.
        del properties["definition"]
    return schema | ({"required": required} if required else {})


def _convert_schemas(schemas: list[JsonObject], root: JsonObject) -> JsonObject:
    """Return one structural schema that accepts the values of each of `schemas`."""
    variants = [variant for schema in schemas for variant in list_variants(schema, root)]
    if all(map(is_secret_schema, variants)):
        return _SECRET_REFERENCE
    types = {str(variant.get("type")) for variant in variants}
    converted: JsonObject
    if types == {"object"}:
        converted = _convert_objects(variants, root)
    elif types == {"array"}:
        items = [variant.get("items", {}) for variant in variants]
        converted = {"type": "array", "items": _convert_schemas(items, root)}
    elif types in ({"string"}, {"integer"}, {"number"}, {"boolean"}):
        converted = {"type": types.pop()}
    else:
        converted = _PRESERVE_UNKNOWN | {"nullable": True}
    if len(schemas) == 1 and (description := schemas[0].get("description")):
        converted["description"] = description
    return converted


def _convert_objects(variants: list[JsonObject], root: JsonObject) -> JsonObject:
    if len(variants) == 1 and (values := get_map_value_schema(variants[0])):
        return {"type": "object", "additionalProperties": _convert_schemas([values], root)}
    schemas_by_name = defaultdict(list)
    for variant in variants:
        for name, schema in variant.get("properties", {}).items():
            schemas_by_name[name].append(schema)
    properties = {name: _convert_schemas(items, root) for name, items in schemas_by_name.items()}
    converted: JsonObject = {"type": "object", **_PRESERVE_UNKNOWN}
    if properties:
        converted["properties"] = properties
    if required := [n for n in properties if all(n in v.get("required", ()) for v in variants)]:
        converted["required"] = required
    # A field that is secret in one variant only has no type, so this rejects a literal secret.
    literal_secrets = [
        {
            "required": [name, "type"],
            "properties": {"type": {"enum": tags}, name: {"not": {"maxLength": 0}}},
        }
        for variant in variants
        if (tags := get_tag_values(variant))
        for name, schema in variant["properties"].items()
        if is_secret_schema(schema) and "type" not in properties[name]
    ]
    if literal_secrets:
        converted["not"] = {"anyOf": literal_secrets}
    return converted
