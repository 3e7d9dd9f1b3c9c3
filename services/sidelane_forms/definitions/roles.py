"""A forms user: their roles, and the options that those roles grant."""

from collections.abc import Sequence
from dataclasses import dataclass

from sidelane_forms.definitions.schema import Config, Role
from sidelane_forms.js_values import JsonObject
from sidelane_validation.users import OIDC_PREFIX

_DEFAULT_OPTIONS = (
    "allowLogin",
    "allowVerboseMode",
    "allowPlannedJobs",
    "allowStoredJobs",
    "showJobs",
    "showDebugButtons",
    "showExtravars",
    "showArtifacts",
)
_ADMIN_OPTIONS = (
    "allowScheduledJobs",
    "allowJobRelaunch",
    "showSettings",
    "showAllJobLogs",
    "showDesigner",
    "showLogs",
    "allowBackupOps",
)


@dataclass(frozen=True)
class User:
    username: str
    type: str
    id: int | str
    groups: tuple[str, ...]
    roles: tuple[str, ...]
    options: dict[str, bool]

    @property
    def is_admin(self) -> bool:
        return "admin" in self.roles

    def is_allowed(self, option: str) -> bool:
        return self.options.get(option, False)

    def has_any_role(self, roles: Sequence[str]) -> bool:
        return self.is_admin or any(role in self.roles for role in roles)

    def to_record(self) -> JsonObject:
        """Return the value of `__user__` in a form and `ansibleforms_user` in a playbook."""
        return {**vars(self), "groups": list(self.groups), "roles": list(self.roles)}


def build_user(
    config: Config,
    username: str,
    groups: Sequence[str] = (),
    *,
    kind: str = "local",
    user_id: int | str = 0,
    admin: bool = False,
) -> User:
    member = f"{kind}/{username.removeprefix(OIDC_PREFIX)}"
    names = [
        role.name
        for role in config.roles
        if member in role.users or any(group in role.groups for group in groups)
    ]
    roles = tuple(dict.fromkeys([*(["admin"] if admin else []), *names, "public"]))
    assigned_roles = [role for role in config.roles if role.name in roles and role.name != "public"]
    options = {
        **dict.fromkeys(_DEFAULT_OPTIONS, True),
        **dict.fromkeys(_ADMIN_OPTIONS, "admin" in roles),
        **_merge_role_options([role for role in config.roles if role.name == "public"]),
        **_merge_role_options(assigned_roles),
    }
    return User(username, kind, user_id, tuple(groups), roles, options)


def _merge_role_options(roles: list[Role]) -> dict[str, bool]:
    """Merge the options of `roles`. On a conflict, false takes precedence."""
    options: dict[str, bool] = {}
    for role in roles:
        for declared_name, allowed in role.options.items():
            name = "allowLogin" if declared_name == "enableLogin" else declared_name
            options[name] = options.get(name, True) and allowed
    return options
