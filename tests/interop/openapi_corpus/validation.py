"""Decodes a request as its document prescribes, and validates it. It uses no importer code."""

import contextlib
import email.policy
import json
import re
from collections import defaultdict
from urllib.parse import parse_qs, unquote, urlsplit

import jsonschema
import referencing
import referencing.exceptions

from sidelane_core.json_pointer import resolve_reference

_DELIMITERS = {"ssv": " ", "spaceDelimited": " ", "pipes": "|", "pipeDelimited": "|", "tsv": "\t"}
_CLIENT_HEADERS = {
    "accept",
    "accept-encoding",
    "authorization",
    "content-type",
    "content-length",
    "host",
}


class RequestValidator:
    def __init__(self, document):
        self._document = document
        self._is_swagger = "swagger" in document
        is_draft4 = self._is_swagger or str(document["openapi"]).startswith("3.0")
        base = jsonschema.Draft4Validator if is_draft4 else jsonschema.Draft202012Validator

        def check_required(validator, names, instance, schema):
            fields = schema.get("properties", {})
            names = names if isinstance(names, list) else []
            names = [n for n in names if not self._resolve(fields.get(n, {})).get("readOnly")]
            return base.VALIDATORS["required"](validator, names, instance, schema)

        def check_one_of(validator, branches, instance, schema):
            keyword = "anyOf" if "discriminator" in schema else "oneOf"
            return base.VALIDATORS[keyword](validator, branches, instance, schema)

        def check_pattern(validator, pattern, instance, schema):
            with contextlib.suppress(re.error):  # Python has no \p{L}.
                yield from base.VALIDATORS["pattern"](validator, pattern, instance, schema)

        checks = {"required": check_required, "oneOf": check_one_of, "pattern": check_pattern}
        self._validator = jsonschema.validators.extend(base, checks)(
            document, registry=referencing.Registry()
        )

    def iter_errors(self, label, request, base_url):
        method, _, path = label.partition(" ")
        path_item = self._resolve(self._document["paths"][path])
        operation = path_item[method.lower()]
        entries = (p for owner in (path_item, operation) for p in owner.get("parameters") or ())
        parameters = {(p["in"], p["name"]): p for p in map(self._resolve, entries)}.values()
        url = urlsplit(request.url.removeprefix(base_url))
        template = re.split(r"\{([^{}]*)\}", re.split("[#?]", path)[0])
        match = re.fullmatch("([^/]*)".join(map(re.escape, template[::2])), url.path)
        if not match:
            yield "the path does not match"
            return
        headers = {name.lower(): [value] for name, value in request.headers}
        content_type = headers.get("content-type", [""])[0]
        received = {
            "path": {n: [unquote(v)] for n, v in zip(template[1::2], match.groups(), strict=True)},
            "query": parse_qs(url.query, keep_blank_values=True),
            "header": headers,
            "formData": _parse_form(content_type, request.body),
        }
        for parameter in parameters:
            location, name = parameter["in"], parameter["name"]
            name = name.lower() if location == "header" else name
            is_exempt = (location == "header" and name in _CLIENT_HEADERS) or (
                location == "path" and name not in template[1::2]
            )
            if location in received and not is_exempt:
                yield from self._check_field(received[location], name, parameter)
        if self._is_swagger:
            body = next((p for p in parameters if p["in"] == "body"), None)
            consumes = operation.get("consumes") or self._document.get("consumes")
            content = dict.fromkeys(consumes or ["application/json"], body) if body else {}
            if not body and received["formData"]:
                return
        else:
            body = self._resolve(operation.get("requestBody") or {})
            content = body.get("content") or {}
        if request.body is None:
            if content and body.get("required"):
                yield "the required body is missing"
        elif request.body or content:
            yield from self._check_body(content, content_type, request.body, received["formData"])

    def _check_body(self, content, content_type, body, form):
        media_type = content_type.partition(";")[0].lower()
        declared = {name.partition(";")[0].lower(): media for name, media in content.items()}
        names = [n for n in (media_type, media_type.split("/")[0] + "/*", "*/*") if n in declared]
        if not names:
            yield f"the Content-Type {media_type} is not declared"
            return
        media = declared[names[0]] or {}
        schema = self._resolve(media.get("schema") or {})
        if "json" in media_type and not media_type.endswith(("ndjson", "jsonl")):
            yield from self._check_value(json.loads(body), schema, "body")
        elif "form" in media_type:
            for part in schema, *map(self._resolve, schema.get("allOf", ())):
                for name, field in (part.get("properties") or {}).items():
                    is_required = name in part.get("required", ())
                    parameter = (media.get("encoding") or {}).get(name, {}) | {
                        "in": "query",
                        "schema": field,
                        "required": is_required and not self._resolve(field).get("readOnly"),
                    }
                    yield from self._check_field(form, name, parameter)

    def _check_field(self, entries, name, parameter):
        schema = self._resolve(parameter.get("schema", parameter if self._is_swagger else {}))
        style = parameter.get("collectionFormat", parameter.get("style", "form"))
        is_exploded = style == "multi" or (
            not self._is_swagger
            and parameter["in"] == "query"
            and parameter.get("explode", style == "form")
        )
        if name not in entries:
            is_nested = any(key.startswith(f"{name}[") for key in entries)
            is_flattened = is_exploded and (
                schema.get("type") == "object" or "properties" in schema
            )
            if parameter.get("required") is True and not is_nested and not is_flattened:
                yield f"the required {name} is missing"
            return
        if schema.get("type") == "file":
            return
        texts = entries[name]
        if schema.get("type") == "array" and not is_exploded:
            texts = texts[0].split(_DELIMITERS.get(style, ","))
        # Text has no types, so a value is valid if any reading of it is.
        readings = [texts, list(map(_parse_json, texts))]
        candidates = [*readings, *(reading[0] for reading in readings if len(reading) == 1)]
        errors = [list(self._check_value(value, schema, name)) for value in candidates]
        if all(errors):
            yield from errors[1 if schema.get("type") == "array" else -1]

    def _check_value(self, value, schema, name):
        try:
            for error in self._validator.descend(value, schema):
                yield f"{name} violates {error.validator}: {error.message[:120]}"
        except (jsonschema.exceptions.UnknownType, referencing.exceptions.Unresolvable) as error:
            yield f"the document is invalid: {type(error).__name__}"

    def _resolve(self, node):
        for _ in range(32):
            if isinstance(node, dict) and "$ref" in node:
                node = resolve_reference(self._document, node["$ref"])
        return node if isinstance(node, dict) else {}


def _parse_json(text):
    with contextlib.suppress(ValueError):
        return json.loads(text)
    return text


def _parse_form(content_type, body):
    if content_type.startswith("application/x-www-form-urlencoded") and body:
        return parse_qs(body.decode(), keep_blank_values=True)
    fields = defaultdict(list)
    if content_type.startswith("multipart/form-data") and body:
        source = f"Content-Type: {content_type}\r\n\r\n".encode() + body
        for part in email.message_from_bytes(source, policy=email.policy.HTTP).iter_parts():
            name = part.get_param("name", header="content-disposition")
            fields[name].append(part.get_payload(decode=True).decode(errors="replace"))
    return fields
