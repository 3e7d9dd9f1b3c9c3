"""Every form tool, in the order in which it is listed."""

from typing import Any

from sidelane_forms.tools import forms, launch, resolve, schedules, stored_jobs
from sidelane_forms.tools.api import control as api_control
from sidelane_forms.tools.api import jobs as api_jobs
from sidelane_forms.tools.api import schedules as api_schedules
from sidelane_forms.tools.api import stored_jobs as api_stored_jobs
from sidelane_forms.tools.base import FormTool, McpFormTool

MCP_TOOLS: list[McpFormTool[Any]] = [
    *forms.TOOLS,
    *launch.TOOLS,
    *resolve.TOOLS,
    *schedules.TOOLS,
    *stored_jobs.TOOLS,
]
API_TOOLS: list[FormTool[Any]] = [
    *MCP_TOOLS,
    *api_control.TOOLS,
    *api_jobs.TOOLS,
    *api_schedules.TOOLS,
    *api_stored_jobs.TOOLS,
]
