"""The steps between an executor's result and the caller."""

from sidelane_contracts.calls import ToolResult
from sidelane_core.masking import Masker
from sidelane_tools.header_masking import mask_headers
from sidelane_tools.prepared_call import PreparedCall
from sidelane_tools.result_reduction import filter_result, truncate_result
from sidelane_tools.results import build_variable_masker, mask_result, mask_variables


async def process_result(call: PreparedCall, result: ToolResult, masker: Masker) -> ToolResult:
    """Mask, filter and truncate `result`. `masker` has the secrets that the executor did not mask.

    Masking is first, because the other steps can split a secret into parts that it would miss.
    """
    caller, tool = call.caller, call.tool
    result = await mask_result(result, masker)
    if result.headers and (call.variables or tool.variable_requirements):
        variable_masker = build_variable_masker(call.variables, tool.variable_requirements)
        headers = mask_headers(result.headers, variable_masker, tool.parameters.names)
        result = result.model_copy(update={"headers": masker.mask_json(headers)})
    # A model's code could encode a plain value in a form that no later masking recognises.
    if result.is_error or caller.in_model_code:
        result = await mask_variables(result, call.variables, tool.variable_requirements)
    if tool.result_filters and not result.is_error:
        result = await filter_result(caller.org, tool, result)
    # A script, a workflow or a model's code would compute a wrong answer from part of a result.
    if tool.max_result_chars and not (call.is_declared or caller.in_model_code):
        result = await truncate_result(result, tool.max_result_chars)
    return result
