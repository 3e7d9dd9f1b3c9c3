"""Masks forms' passwords in the arguments of a call that a policy holds for a reviewer."""

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from sidelane_contracts.base import RawJson
from sidelane_contracts.forms import HeldArguments
from sidelane_contracts.forms_api.arguments import YamlObject
from sidelane_core.masking.secret_keys import NOLOG
from sidelane_forms.context import FormsService
from sidelane_forms.jobs.masking import mask_strings
from sidelane_forms.jobs.payload import mask_password_fields
from sidelane_forms.js_values import JsonObject, JsonValue

_YAML_ARGUMENTS = ("extra_vars", "form_data")
_YAML_OBJECT = TypeAdapter[JsonObject](YamlObject)


async def mask_held_arguments(forms: FormsService, request: HeldArguments) -> RawJson:
    arguments = request.arguments
    if request.is_form_tool:
        arguments = await mask_form_arguments(forms, arguments.get("form"), arguments)
    query = {"status": "running", "run": request.job_run, "parent_id": None}
    if request.job_run and (job := await forms.jobs.records.find_one(query)):
        secrets = (await forms.jobs.load_input(job)).payload.secrets
        arguments = {name: mask_strings(value, secrets) for name, value in arguments.items()}
    return RawJson(data=to_json(arguments))


async def mask_form_arguments(
    forms: FormsService, form_name: object, arguments: JsonObject
) -> JsonObject:
    """Mask the password fields of the form `form_name`, or else of every form."""
    definitions = (await forms.directory.get_definitions()).forms
    form = definitions.get(str(form_name))
    parsed = {name: _parse_yaml_argument(name, value) for name, value in arguments.items()}
    return mask_password_fields([form] if form else definitions.values(), parsed)


def _parse_yaml_argument(name: str, value: JsonValue) -> JsonValue:
    if name not in _YAML_ARGUMENTS or not isinstance(value, str):
        return value
    try:
        return _YAML_OBJECT.validate_python(value)
    except ValidationError:
        # The handler rejects it, but it may still contain a password.
        return NOLOG
