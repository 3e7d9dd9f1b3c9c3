"""The AsyncAPI document and the event schemas, from `sidelane_contracts`."""

import importlib
import pkgutil
from typing import Any

from pydantic.json_schema import models_json_schema

import sidelane_contracts
from sidelane_contracts.base import Subject, Topic
from sidelane_contracts.call_api import CallReply
from sidelane_contracts.events import TYPE_PREFIX, DomainEvent, build_event_subject
from sidelane_contracts.nats_ingress import STATUS_HEADER, TOOL_CALL_INGRESS_SUBJECT, ToolCallEvent
from sidelane_contracts.problem_details import ProblemDetails
from sidelane_contracts.run_api import RunView

_INGRESS_REPLY_MODELS = CallReply, RunView, ProblemDetails


def _list_contract_members() -> list[Any]:
    members = pkgutil.iter_modules(sidelane_contracts.__path__, "sidelane_contracts.")
    modules = [importlib.import_module(module.name) for module in members]
    return [value for module in modules for value in vars(module).values()]


def list_subjects() -> list[Subject[Any, Any]]:
    members = {value for value in _list_contract_members() if isinstance(value, Subject)}
    return sorted(members, key=lambda subject: subject.name)


def list_topics() -> list[Topic[Any]]:
    return sorted(
        {value for value in _list_contract_members() if isinstance(value, Topic)},
        key=lambda t: t.name,
    )


def list_event_types() -> list[type[DomainEvent]]:
    members = {
        value
        for value in _list_contract_members()
        if isinstance(value, type) and issubclass(value, DomainEvent)
    }
    return sorted((e for e in members if hasattr(e, "event_type")), key=lambda e: e.event_type)


def build_event_schema(event: type[DomainEvent]) -> dict[str, Any]:
    data = event.model_json_schema(mode="serialization")
    string_schema = {"type": "string"}
    properties = {
        "specversion": {"const": "1.0"},
        "id": string_schema,
        "source": string_schema,
        "type": {"const": TYPE_PREFIX + event.event_type},
        "time": string_schema | {"format": "date-time"},
        "datacontenttype": {"const": "application/json"},
        "org": string_schema,
        "traceparent": string_schema,
        "data": data,
    }
    required = [name for name in properties if name != "traceparent"]
    return {"type": "object", "properties": properties, "required": required}


def _build_header_schema(name: str, description: str) -> dict[str, Any]:
    properties = {name: {"type": "string", "description": description}}
    return {"headers": {"type": "object", "properties": properties, "required": [name]}}


def build_asyncapi() -> dict[str, Any]:
    channels: dict[str, Any] = {}
    operations: dict[str, Any] = {}

    def add_channel(name: str, address: str | None, message: dict[str, Any]) -> dict[str, str]:
        channels[name] = {"address": address, "messages": {"message": message}}
        if address and "{org}" in address:
            channels[name]["parameters"] = {"org": {"description": "The organisation's name."}}
        return {"$ref": f"#/channels/{name}"}

    def build_message(model: type) -> dict[str, Any]:
        return {"payload": {"$ref": f"#/components/schemas/{model.__name__}"}}

    for event in list_event_types():
        message = {
            "contentType": "application/cloudevents+json",
            "payload": build_event_schema(event),
        }
        event_channel = add_channel(
            event.event_type, build_event_subject("{org}", event.event_type), message
        )
        operations[event.event_type] = {
            "action": "send",
            "summary": event.__doc__,
            "channel": event_channel,
        }
    request_message = build_message(ToolCallEvent) | _build_header_schema(
        "Authorization", "`Bearer` and a key."
    )
    reply_schemas = [build_message(model)["payload"] for model in _INGRESS_REPLY_MODELS]
    reply_message = {"payload": {"anyOf": reply_schemas}} | _build_header_schema(
        STATUS_HEADER, "The HTTP status."
    )
    operations[TOOL_CALL_INGRESS_SUBJECT] = {
        "action": "receive",
        "summary": "Call a tool. The reply is the REST reply's body.",
        "channel": add_channel(
            TOOL_CALL_INGRESS_SUBJECT, TOOL_CALL_INGRESS_SUBJECT, request_message
        ),
        "reply": {
            "channel": add_channel(f"{TOOL_CALL_INGRESS_SUBJECT}.reply", None, reply_message)
        },
    }
    for subject in list_subjects():
        operations[subject.name] = {
            "action": "receive",
            "tags": [{"name": "internal"}],
            "channel": add_channel(subject.name, subject.name, build_message(subject.request)),
            "reply": {
                "channel": add_channel(f"{subject.name}.reply", None, build_message(subject.reply))
            },
        }
    for topic in list_topics():
        topic_channel = add_channel(topic.name, topic.name, build_message(topic.message))
        tags = [{"name": "internal"}]
        operations[topic.name] = {"action": "send", "tags": tags, "channel": topic_channel}
    models = [model for subject in list_subjects() for model in (subject.request, subject.reply)]
    models += [ToolCallEvent, *_INGRESS_REPLY_MODELS]
    _, schemas = models_json_schema(
        [(model, "validation") for model in models + [topic.message for topic in list_topics()]],
        ref_template="#/components/schemas/{model}",
    )
    description = "Operations tagged `internal` are framed by the bus library, and change freely."
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Sidelane on NATS", "version": "1", "description": description},
        "channels": channels,
        "operations": operations,
        "components": {"schemas": schemas["$defs"]},
    }
