import json

from sidelane_gateway.declarations.publications.publications import _read_definition
from sidelane_validation.connector import ApiConnector


def test_fields_that_a_release_adds_do_not_change_a_published_definition():
    stored = {"name": "t", "http_url": "https://api.example"}
    resaved = json.loads(ApiConnector(**stored).model_dump_json(by_alias=True))
    edited = resaved | {"argument_options": {"a": {"style": "comma"}}}
    stored, resaved, edited = (
        _read_definition(json.dumps({"tool": "api__t", "definition": definition}))
        for definition in (stored, resaved, edited)
    )
    assert stored == resaved != edited
