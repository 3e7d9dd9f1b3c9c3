"""The forms service's shared components, and the per-request context."""

from dataclasses import dataclass

from sidelane_contracts.caller import Caller
from sidelane_contracts.forms import TOOL_PREFIX
from sidelane_core.sensitive_values import Secret, Variables
from sidelane_egress import EgressClient
from sidelane_forms.accounts import Accounts
from sidelane_forms.definitions.directory import FormsDirectory
from sidelane_forms.definitions.form import Form
from sidelane_forms.definitions.loader import FormDefinitions
from sidelane_forms.definitions.roles import User
from sidelane_forms.engine.engine import Engine
from sidelane_forms.errors import BrokenConfigError, FormError
from sidelane_forms.jobs.repository import JobRepository
from sidelane_forms.jobs.uploads import UploadStore
from sidelane_forms.settings import FormsSettings
from sidelane_runs import RunClient
from sidelane_runtime.change_notifier import ChangeNotifier
from sidelane_runtime.lifecycle import Runtime
from sidelane_validation.identity import DEFAULT_ORGANIZATION, Key


@dataclass
class FormsService:
    runtime: Runtime
    settings: FormsSettings
    egress: EgressClient
    directory: FormsDirectory
    accounts: Accounts
    engine: Engine
    runs: RunClient
    jobs: JobRepository
    uploads: UploadStore
    # Notifies of the end of a request that has an idempotency key.
    request_notifier: ChangeNotifier

    async def create_request_context(
        self, caller: Caller, variables: Variables, *, over_rest: bool = False
    ) -> RequestContext:
        await self.runtime.registry.sync_if_behind()
        definitions = await self.directory.get_definitions()
        if definitions.is_config_invalid:
            file, line, message = definitions.errors[0]
            cause = f"{file}, line {line}" + (f": {message}" if caller.is_admin else "")
            raise BrokenConfigError(cause)
        user = await self.accounts.get_user(caller, definitions.config)
        key = None
        if caller.key.startswith(f"{Key.id_prefix}_"):
            key = await self.runtime.registry.find_record(Key, caller.org, caller.key)
        key_spec = key.spec if key else None
        return RequestContext(self, definitions, caller, user, variables, key_spec, over_rest)

    async def compute_digest(self, data: bytes) -> str:
        secrets = {"payload": Secret(data.decode(errors="backslashreplace"))}
        return (await self.runtime.vault.digest_secrets(DEFAULT_ORGANIZATION, "forms", secrets))[
            "payload"
        ]


@dataclass
class RequestContext:
    """The state of one request, which uses a single version of the form definitions."""

    forms: FormsService
    definitions: FormDefinitions
    caller: Caller
    user: User
    variables: Variables
    # The caller's API key, or None for a signed-in user.
    key: Key | None
    # REST clients can submit files and complete wizards; MCP tools cannot.
    over_rest: bool = False

    @property
    def account(self) -> str:
        """The owner identifier of this user's jobs, stored jobs and uploads."""
        return f"{self.user.type}/{self.user.username}"

    def require_option(self, option: str, action: str) -> None:
        if not self.user.is_allowed(option):
            raise FormError("access_denied", f"{action} needs the role option {option}.")

    def can_call_tool(self, name: str) -> bool:
        """Return True if the policy of the caller's key allows the form tool `name`."""
        return self.caller.can_call_tool(TOOL_PREFIX + name)

    def can_use_form(self, form: Form) -> bool:
        return form.spec.type != "subform" and self.user.has_any_role(form.spec.roles)

    def get_form(self, name: str) -> Form:
        form = self.definitions.forms.get(name)
        if form is None:
            raise FormError(
                "not_found",
                "There is no such form. list_forms returns the names.",
                **self.get_load_errors(),
            )
        if form.spec.type == "subform":
            message = f"'{name}' is a subform. Name its parent as form, and it as subform."
            raise FormError("unsupported", message)
        if not self.can_use_form(form):
            raise FormError("access_denied", f"Your roles give no access to the form '{name}'.")
        return form

    def get_load_errors(self) -> dict[str, list[dict[str, object]]]:
        """Return the load errors of the form files, for admins only."""
        errors = self.definitions.errors if self.user.is_admin else []
        return {"errors": [problem._asdict() for problem in errors]} if errors else {}
