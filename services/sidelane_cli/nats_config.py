"""The `accounts` block of a NATS configuration: least privilege for services and external users.

Permissions do not restrict a request's reply subject, so external users get a separate account.
It imports only the ingress subject and one organisation's events.
"""

import json
from collections.abc import Sequence

from sidelane_cli.errors import CommandError
from sidelane_contracts.events import build_event_subject
from sidelane_contracts.nats_ingress import TOOL_CALL_INGRESS_SUBJECT
from sidelane_contracts.nats_permissions import get_permissions

OPERATOR_USER = "sidelane"

_ACCOUNT = "SIDELANE"


def get_external_username(org: str) -> str:
    return f"org-{org}"


def get_password_variable(user: str) -> str:
    return "NATS_PASSWORD_" + user.upper().replace("-", "_")


def render_accounts(
    services: Sequence[str], orgs: Sequence[str], *, operator: bool, is_colocated: bool = False
) -> str:
    """Render the block. NATS resolves its password variables from the environment or the file."""
    if len({get_password_variable(org) for org in orgs}) < len(orgs):
        raise CommandError("Two of these organisations would share a password variable.")
    users = [_render_service_user(service, is_colocated) for service in services]
    if operator:
        users.append(f"      {{ {_render_credentials(OPERATOR_USER)} }}\n")
    return (
        f"accounts {{\n  {_ACCOUNT} {{\n    jetstream: enabled\n"
        f"    users: [\n{''.join(users)}    ]\n"
        f"    exports: [\n{''.join(map(_render_exports, orgs))}    ]\n  }}\n"
        f"{''.join(map(_render_external_account, orgs))}}}\n"
    )


def _render_credentials(user: str) -> str:
    return f'user: "{user}", password: ${get_password_variable(user)}'


def _render_service_user(service: str, is_colocated: bool) -> str:
    subscribe, publish, denied = get_permissions(service, is_colocated=is_colocated)
    return f"""\
      {{ {_render_credentials(service)}, permissions: {{
        subscribe: {{ allow: {json.dumps(subscribe)} }}
        publish: {{ allow: {json.dumps(publish)}, deny: {json.dumps(denied)} }}
      }} }}
"""


def _render_exports(org: str) -> str:
    # `response_threshold` must exceed the maximum tool timeout.
    accounts_field = f'accounts: ["ORG_{org}"]'
    ingress_subject = f"{TOOL_CALL_INGRESS_SUBJECT}.{org}"
    return f"""\
      {{ service: "{ingress_subject}", {accounts_field}, response_threshold: "15m" }}
      {{ stream: "{build_event_subject(org, ">")}", {accounts_field} }}
"""


def _render_external_account(org: str) -> str:
    ingress_service = f'{{ account: {_ACCOUNT}, subject: "{TOOL_CALL_INGRESS_SUBJECT}.{org}" }}'
    return f"""\
  "ORG_{org}" {{
    jetstream: {{ max_memory: 0, max_file: 256MB }}
    users: [ {{ {_render_credentials(get_external_username(org))} }} ]
    imports: [
      {{ service: {ingress_service}, to: "{TOOL_CALL_INGRESS_SUBJECT}" }}
      {{ stream: {{ account: {_ACCOUNT}, subject: "{build_event_subject(org, ">")}" }} }}
    ]
  }}
"""
