import contextlib
import copy
import itertools
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidelane_core.errors import ServiceError
from sidelane_core.limits import Limits
from sidelane_core.parsing import parse_model
from sidelane_core.yaml_parser import parse_yaml
from sidelane_gateway.declarations.openapi_import import schemas
from sidelane_gateway.declarations.openapi_import.converter import OperationConverter
from sidelane_gateway.declarations.openapi_import.document import OpenApiDocument
from sidelane_gateway.declarations.openapi_import.request import ImportRequest
from sidelane_validation.connector import ApiConnector

SHOP_YAML = (Path(__file__).parents[2] / "harness/fakes/shop.yaml").read_text()
SHOP = parse_yaml(SHOP_YAML).value
INVALID_VALUES = [
    None,
    True,
    7,
    "",
    "{@x}",
    [],
    [None],
    [{}],
    {},
    {"$ref": "#"},
    {"$ref": 1},
    {"a": []},
]


def build_drafts(document):
    choices = {"variables": {"accountId": "account"}, "security": {"customer": "token"}}
    parsed = OpenApiDocument(document)
    converter = OperationConverter(parsed, ImportRequest(document=document, **choices), 2**20)
    return converter.build_drafts(list(parsed.iter_operations()))


def iter_paths(value):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (key,)
            yield from ((key, *rest) for rest in iter_paths(item))


@pytest.mark.parametrize(
    "document_text",
    [
        "\ufeff" + SHOP_YAML,
        SHOP_YAML.replace("\n", "\r\n"),
        f"---\n{SHOP_YAML}...\n",
        "\ufeff" + json.dumps(SHOP),
    ],
    ids=["BOM", "CRLF", "markers", "JSON"],
)
def test_document_encoding_does_not_affect_the_result(document_text):
    assert build_drafts(document_text) == build_drafts(SHOP)


@settings(derandomize=True, max_examples=600, deadline=None)
@given(st.sampled_from(list(iter_paths(SHOP))), st.sampled_from(INVALID_VALUES))
def test_malformed_document_yields_valid_connectors_or_skip_reasons(path, invalid_value):
    document = parent = copy.deepcopy(SHOP)
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = invalid_value
    with contextlib.suppress(ServiceError):
        for draft in build_drafts(document):
            assert bool(draft.fields) != bool(draft.reason)
            if draft.fields:
                fields = draft.fields | {"name": draft.name}
                parse_model(ApiConnector, fields).check_rules(Limits())


def test_exponential_reference_expansion_is_rejected(monkeypatch):
    monkeypatch.setattr(schemas, "_MAX_SCHEMAS", 1000)
    document = copy.deepcopy(SHOP)
    names = ["Order", *(f"L{n}" for n in range(12)), "Line"]
    for name, child_name in itertools.pairwise(names):
        part = {"$ref": f"#/components/schemas/{child_name}"}
        document["components"]["schemas"][name] = {"allOf": [part] * 10}
    with pytest.raises(ServiceError, match="Select fewer"):
        build_drafts(document)
