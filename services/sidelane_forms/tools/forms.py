"""`list_forms` and `get_form`."""

from typing import Any

from pydantic import Field

from sidelane_contracts.forms_api.arguments import Arguments
from sidelane_forms.context import RequestContext
from sidelane_forms.definitions.form import Form
from sidelane_forms.engine.help_text import render_markdown
from sidelane_forms.engine.user_input import mask_passwords
from sidelane_forms.js_values import JsonObject, to_text
from sidelane_forms.redaction import NOLOG
from sidelane_forms.tools.base import McpFormTool


class GetFormArguments(Arguments):
    name: str = Field(description="The form's name, as list_forms gives it.")


async def list_forms(context: RequestContext, _: Arguments) -> JsonObject:
    forms = [
        {
            "name": form.name,
            "description": form.spec.description,
            "categories": form.spec.categories,
            "enableForChat": form.spec.enable_for_chat,
        }
        for form in context.definitions.forms.values()
        if context.can_use_form(form)
    ]
    return {"forms": forms, **context.get_load_errors()}


async def get_form(context: RequestContext, arguments: GetFormArguments) -> JsonObject:
    form = context.get_form(arguments.name)
    serialized = _serialize_form(context, form)
    if form.subforms:
        serialized["subforms"] = [
            _serialize_form(context, subform) for subform in form.subforms.values()
        ]
    # Only a browser needs these, and a model would pay for them in tokens.
    if context.over_rest:
        serialized["helpHtml"] = render_markdown(to_text(form.definition.get("help") or ""))
        serialized["allowVerboseMode"] = context.user.is_allowed("allowVerboseMode")
    return serialized | {
        "constants": context.definitions.mask_constants(context.definitions.config.constants),
        "enableForChat": form.spec.enable_for_chat,
        "supported": not form.spec.wizard,
        "errors": [],
        "warnings": form.warnings,
        **context.get_load_errors(),
    }


def _serialize_form(context: RequestContext, form: Form) -> JsonObject:
    serialized: JsonObject = form.definition | {
        "fields": _serialize_fields(form, form.definition["fields"])
    }
    if "vars" in serialized:
        serialized["vars"] = context.definitions.mask_constants(serialized["vars"])
    return serialized


def _serialize_fields(form: Form, raw_fields: list[JsonObject]) -> list[JsonObject]:
    fields = {}
    for spec, raw_field in zip(form.spec.fields, raw_fields, strict=True):
        field = form.fields[spec.name]
        if field.spec is not spec:
            continue
        serialized_field: JsonObject = raw_field | {
            "dynamic": field.dynamic,
            "dependsOn": field.depends_on,
        }
        for credential in field.auth_secrets:
            if isinstance(credential, str):
                serialized_field["expression"] = serialized_field["expression"].replace(
                    credential, NOLOG
                )
        if "default" in raw_field:
            serialized_field["default"] = mask_passwords(field, raw_field["default"])
        if field.subform and field.subform.inline:
            serialized_field["tableFields"] = _serialize_fields(
                field.subform, raw_field["tableFields"]
            )
        fields[spec.name] = serialized_field
    return list(fields.values())


TOOLS: list[McpFormTool[Any]] = [
    McpFormTool(
        name="list_forms",
        description="List the forms that you may use.",
        schema_title="Arguments",
        handler=list_forms,
        arguments=Arguments,
    ),
    McpFormTool(
        name="get_form",
        description="Get a form's whole definition. Each field also has `dynamic` (it is "
        "evaluated from an expression or a query) and `dependsOn` (the fields that it reads).",
        schema_title="FormName",
        handler=get_form,
        arguments=GetFormArguments,
    ),
]
