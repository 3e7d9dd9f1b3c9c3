"""Scenarios of management: `apply`, `export`, imports, versions, and audit and usage queries."""

import itertools
import json
from datetime import UTC, datetime, timedelta
from functools import partial

import yaml
from pymongo import MongoClient

from tests.benchmarks.cases import console
from tests.benchmarks.growth.calls import assert_length
from tests.benchmarks.growth.organization import CLI, PYTHON, REST
from tests.benchmarks.growth.upstream import WORDS, build_text
from tests.harness.api import build_object_schema


def build_connectors(org, count):
    return [
        org.build_connector(
            f"{WORDS[index % 3]}_{index}",
            "/rows/2",
            description=build_text(index, 20),
            parameters=_build_schema(index),
        )
        for index in range(count)
    ]


def prepare_apply(org, entry_count):
    auth = {"type": "bearer", "token": "a-stored-token-0001"}
    connectors = [each | {"auth": auth} for each in build_connectors(org, entry_count)]
    org.apply_entries("api_connectors", connectors)
    path = org.write_file("export.yaml", org.run_cli("export").stdout)
    timeouts = itertools.count(1)

    def update_entries():
        change = {"timeout_seconds": next(timeouts)}
        org.apply_entries("api_connectors", [each | change for each in connectors])

    return {
        f"{CLI}, unchanged": partial(org.run_cli, "apply", "-f", path),
        f"{CLI}, export": partial(org.run_cli, "export"),
        f"{PYTHON}, export": lambda: assert_length(org.client.export(), entry_count + 1),
        f"{REST}, all changed": update_entries,
    }


def prepare_import(org, operation_count):
    document = _build_openapi_document(org.stack.upstream_url, operation_count)
    path = org.write_file("openapi.yaml", yaml.safe_dump(json.loads(json.dumps(document))))
    prefixes = (f"v{index}_" for index in itertools.count())
    return {
        f"{CLI}, YAML preview": partial(org.run_cli, "import", path, "--dry-run"),
        f"{PYTHON}, new": lambda: assert_length(
            org.client.import_openapi(document, prefix=next(prefixes))["imported"], operation_count
        ),
        f"{REST}, unchanged": partial(
            org.post_json, "/api_connectors/import", document=document, prefix="v0_"
        ),
    }


def prepare_versions(org, version_count):
    org.create_connector("/rows/2", parameters=_build_schema(0))
    connectors = org.client.collection("api_connectors")
    for index in range(1, version_count):
        connectors.update("t", {"description": build_text(index, 20)})
    versions = itertools.count(1)
    return {
        f"{PYTHON}, list": lambda: assert_length(connectors.versions("t"), version_count),
        f"{REST}, restore": lambda: org.post_json(
            f"/api_connectors/t/versions/{next(versions)}/restore"
        ),
        f"{CLI}, rollback": partial(org.run_cli, "rollback", "api_connectors", "t"),
    }


def prepare_audit(org, entry_count):
    start = datetime.now(UTC) - timedelta(days=7)
    with MongoClient(org.stack.up.env["SIDELANE_MONGO_URL"]) as client:
        console.insert_audit_entries(
            client.get_default_database("sidelane"), org.name, entry_count, start
        )
    since = f"{start:%Y-%m-%dT%H:%M:%SZ}"

    def query_rows(path, **query):
        return lambda: org.get_json(path, since=since, **query)["data"][0]

    return {
        f"{REST}, entries": query_rows("/audit", tool="t*", outcome="error"),
        f"{REST}, traces": query_rows("/traces", outcome="error"),
        f"{REST}, busiest tools": query_rows("/usage", by="tool", order="calls", limit=10),
        f"{REST}, end users": query_rows("/usage", by="end_user", order="calls"),
        f"{PYTHON}, usage": lambda: org.client.usage().data[0],
    }


def _build_schema(seed):
    properties = {
        f"field_{seed}_{index}": {"type": kind, "description": build_text(f"{seed}.{index}", 6)}
        for index, kind in enumerate(["string", "integer", "boolean", "string"])
    }
    return build_object_schema(**properties)


def _build_openapi_document(url, operation_count):
    """Each resource has its own schema, which refers to one of ten shared schemas."""
    schemas = {f"Shared{index}": _build_schema(f"s{index}") for index in range(10)}
    paths = {}
    for index in range(operation_count // 2):
        shared_ref = {"$ref": f"#/components/schemas/Shared{index % 10}"}
        schemas[f"Item{index}"] = {"allOf": [shared_ref, _build_schema(index)]}
        content = {"application/json": {"schema": {"$ref": f"#/components/schemas/Item{index}"}}}
        responses = {"200": {"description": build_text(index, 5), "content": content}}
        paths[f"/items{index}/{{id}}"] = {
            "parameters": [{"name": "id", "in": "path", "schema": {"type": "string"}}],
            "get": {"summary": build_text(index, 8), "responses": responses},
            "put": {"requestBody": {"content": content}, "responses": responses},
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Items", "version": "1"},
        "servers": [{"url": url}],
        "paths": paths,
        "components": {"schemas": schemas},
    }
