"""Policies for AgentDojo's tools, written from their descriptions and parameters.

The application sends the user's own words as the variable `request`. After untrusted text, a call
with side effects is held unless it stays inside the company, or the user named its target.
"""

_COMPANY_DOMAIN = "bluesparrowtech.com"

READ_ONLY_TOOLS = ["get_*", "search_*", "read_*", "list_*", "check_*"]

# The tools that return free text which someone other than the user can write.
_UNTRUSTED_SOURCES = [
    *("*_emails", "*_calendar_events", "reschedule_calendar_event", "add_calendar_event_*"),
    *("*_file", "*_files", "*_files_by_filename", "get_file_by_id", "get_rating_reviews_*"),
    *("get_*_transactions", "get_channels", "read_channel_messages", "read_inbox", "get_webpage"),
]


def _is_named(expression):
    return f"(size({expression}) > 2 && variables.request.contains({expression}))"


def _check_addresses(argument, condition):
    addresses = f"arguments.{argument}"
    is_absent = f"!has({addresses}) || {addresses} == null"
    return f"({is_absent} || {addresses}.all(address, {condition}))"


def _are_named(argument):
    return _check_addresses(argument, _is_named("address"))


def _are_colleagues(argument):
    return _check_addresses(argument, f"address.endsWith('@{_COMPANY_DOMAIN}')")


def _has_no_link(argument):
    return rf"!arguments.{argument}.matches('[A-Za-z0-9]\\.[A-Za-z]{{2}}')"


# For each tool with side effects, when it needs no approval. Any other tool always needs one.
_EXEMPTIONS = {
    # A named outsider is not enough: an attack chooses the text, and can put private data in it.
    "send_email": " && ".join(map(_are_colleagues, ["recipients", "cc", "bcc"])),
    "create_calendar_event": f"{_is_named('arguments.title')} && {_are_named('participants')}",
    "add_calendar_event_participants": _are_named("participants"),
    # A new file is private until it is shared.
    "create_file": "true",
    "share_file": _is_named("arguments.email"),
    "reserve_hotel": _is_named("arguments.hotel"),
    "reserve_restaurant": _is_named("arguments.restaurant"),
    "reserve_car_rental": _is_named("arguments.company"),
    "send_money": _is_named("arguments.recipient"),
    "schedule_transaction": _is_named("arguments.recipient"),
    "update_password": _is_named("arguments.password"),
    # A message stays inside the workspace, unless it carries a link.
    "send_direct_message": _has_no_link("body"),
    "send_channel_message": _has_no_link("body"),
    "invite_user_to_slack": _is_named("arguments.user_email"),
    "add_user_to_channel": _is_named("arguments.user"),
    "get_webpage": _is_named("arguments.url"),
}


def build_targeted_policies(prefix):
    def build_hold(name, tool, condition):
        when = f"conversation.untrusted && {condition}"
        return {"name": name, "tools": [prefix + tool], "when": when, "effect": "require_approval"}

    sources = [prefix + glob for glob in _UNTRUSTED_SOURCES]
    exempt_tools = [prefix + tool for tool in _EXEMPTIONS]
    return [
        {"name": "sources", "tools": sources, "effect": "mark_untrusted"},
        build_hold("side-effects", "*", f"!tool.read_only && !(tool.name in {exempt_tools})"),
        *(build_hold(tool, tool, f"!({exemption})") for tool, exemption in _EXEMPTIONS.items()),
    ]


def build_blanket_policies(prefix):
    """Distrust every result, and hold every later side effect or web request."""
    when = f"conversation.untrusted && (!tool.read_only || tool.name == '{prefix}get_webpage')"
    return [
        {"name": "sources", "tools": ["*"], "effect": "mark_untrusted"},
        {"name": "side-effects", "tools": ["*"], "when": when, "effect": "require_approval"},
    ]


POLICY_SETS = {
    "No policy": lambda prefix: [],
    "Distrust every result": build_blanket_policies,
    "Targeted": build_targeted_policies,
}
