"""The `fn.*` and `fnc.*` helpers that need jq or I/O."""

from collections.abc import Awaitable, Callable

from sidelane_forms.errors import EvaluationError
from sidelane_forms.expressions.escaping import require_escaped
from sidelane_forms.expressions.helpers.data import DataHelpers
from sidelane_forms.expressions.helpers.rest import RestHelpers
from sidelane_forms.js_values import UNDEFINED, JsonValue

HELPERS: dict[str, Callable[..., Awaitable[JsonValue]]] = {
    "fn.fnJq": DataHelpers.run_jq,
    "fn.fnSort": DataHelpers.sort_array,
    "fn.fnReadYamlFile": DataHelpers.read_yaml,
    "fn.fnReadJsonFile": DataHelpers.read_json,
    "fn.fnLs": DataHelpers.list_directory,
    "fn.fnDnsResolve": DataHelpers.resolve_dns,
    "fn.fnSsh": DataHelpers.run_ssh,
    "fn.fnCredentials": DataHelpers.get_credential,
    "fn.fnRestBasic": RestHelpers.request_with_basic_auth,
    "fn.fnRestJwt": RestHelpers.request_with_token,
    "fn.fnRestJwtSecure": RestHelpers.request_with_stored_token,
    "fn.fnRestAdvanced": RestHelpers.request_with_headers,
    "fn.fnParseHtmlWithRegex": RestHelpers.parse_html,
}


class AllHelpers(DataHelpers, RestHelpers):
    async def call_helper(self, name: str, arguments: list[JsonValue]) -> JsonValue:
        arguments = [None if argument is UNDEFINED else argument for argument in arguments]
        if name.startswith("fnc."):
            return await self.call_custom_function(name.removeprefix("fnc."), arguments)
        if name not in HELPERS:
            raise EvaluationError(f"there is no helper {name}")
        if self.guard.unescaped_inputs:
            require_escaped(name, arguments, self.guard.unescaped_inputs)
        helper = HELPERS[name]
        # As in JavaScript, arguments may be omitted and extra ones are ignored.
        parameter_count = helper.__code__.co_argcount - 1
        return await helper(self, *(arguments + [None] * parameter_count)[:parameter_count])
