"""Every generated file, by its path in the repository."""

import json

import yaml

from sidelane_cli.contracts import bus
from sidelane_cli.contracts.settings import render_settings_page
from sidelane_gateway.app import create_api
from sidelane_operator.crds import build_crds

_CRDS_HEADER = "# `sidelane contracts` writes this file from the models of the API.\n"


def generate_files() -> dict[str, str]:
    documents = {
        "proto/openapi.json": create_api().openapi(),
        "proto/asyncapi.json": bus.build_asyncapi(),
    }
    for event in bus.list_event_types():
        dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
        documents[f"proto/events/{event.event_type}.json"] = dialect | bus.build_event_schema(event)
    files = {path: json.dumps(document, indent=1) + "\n" for path, document in documents.items()}
    # The copy has no shared objects, which YAML would write as anchors.
    crds = yaml.safe_dump_all(json.loads(json.dumps(build_crds())), sort_keys=False, width=100)
    return files | {
        "deploy/helm/sidelane/files/crds.yaml": _CRDS_HEADER + crds,
        "docs/reference/settings.md": render_settings_page(),
    }
