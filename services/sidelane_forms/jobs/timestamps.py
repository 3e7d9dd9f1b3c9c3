"""Formats a time for a tool's result."""

from datetime import datetime
from zoneinfo import ZoneInfo

from sidelane_forms.js_values import JsonObject


def format_run_time(timestamp: datetime, timezone: ZoneInfo) -> JsonObject:
    local = f"{timestamp.astimezone(timezone):%Y-%m-%d %H:%M:%S} {timezone.key}"
    return {"runAt": timestamp, "runAtLocal": local, "timezone": timezone.key}
