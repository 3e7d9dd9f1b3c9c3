"""Resolves the current permissions of a key, a signed-in user or an issuer."""

from datetime import UTC, datetime
from typing import Any

from sidelane_contracts.caller import Caller, DailyLimits
from sidelane_core.errors import ServiceError
from sidelane_runtime.records import Record, Registry
from sidelane_validation.identity import Key, Policy, Scope, UsageLimits
from sidelane_validation.issuer import Issuer
from sidelane_validation.users import Role, UserAccount

# The key that SIDELANE_ADMIN_KEY sets. No other record can get this id.
ADMIN_KEY_ID = "key_admin"
# The `user` of that key, which needs no account.
ADMIN_USERNAME = "admin"

_FORMS_ONLY_POLICY = Policy(tools=("forms__*",))
_ROLE_PERMISSIONS: dict[Role, tuple[tuple[Scope, ...], Policy]] = {
    "forms": (("call",), _FORMS_ONLY_POLICY),
    "viewer": (("read",), Policy(tools=(), models=())),
    "auditor": (("call", "read"), _FORMS_ONLY_POLICY),
    "developer": (("call", "read"), Policy()),
    "manager": (("call", "read", "manage", "approve"), Policy()),
}


def get_caller(record: Record[Key], entrance: str) -> Caller:
    callers = record.get_derived(_create_caller_cache)
    key = record.spec
    if key.expires_at and key.expires_at <= datetime.now(UTC):
        raise ServiceError("unauthenticated", "This key has expired.")
    if entrance not in callers:
        callers[entrance] = Caller(
            org=record.org,
            key=record.id,
            user=key.user,
            scopes=key.scopes,
            tools=key.policy.tools,
            models=key.get_model_globs(),
            daily_limits=_get_daily_limits(key.policy),
            is_admin=record.id == ADMIN_KEY_ID,
            entrance=entrance,
            issuer=record.id if is_issuer(record.id) else None,
        )
    return callers[entrance]


def build_user_key(user: Record[UserAccount], role: Role) -> Record[Key]:
    """Return an in-memory key with the permissions of `role`.

    It has the id of `user`, so that runs which the user starts outlive the session.
    """
    if role not in _ROLE_PERMISSIONS:
        raise ServiceError("forbidden", "This user has no role in Sidelane.")
    scopes, policy = _ROLE_PERMISSIONS[role]
    key = Key(name=user.name, user=user.name, scopes=scopes, policy=policy)
    return Record.from_spec(user.org, key).copy_with(id=user.id)


def is_user(owner_id: str) -> bool:
    return owner_id.startswith(f"{UserAccount.id_prefix}_")


def is_issuer(owner_id: str) -> bool:
    return owner_id.startswith(f"{Issuer.id_prefix}_")


async def find_owner(registry: Registry, org: str, owner_id: str) -> Record[Any] | None:
    """Return the key, user or issuer `owner_id`. `registry` must watch those collections."""
    await registry.sync_if_behind()
    model = UserAccount if is_user(owner_id) else Issuer if is_issuer(owner_id) else Key
    record: Record[Any] | None = await registry.find_record(model, org, owner_id)
    return record if record and record.id == owner_id else None


def get_effective_key(owner: Record[Any]) -> Record[Key]:
    if owner.model is Key:
        return owner
    if owner.model is Issuer:
        return owner.get_derived(_build_key_from_issuer)
    owner.spec.check_assertion_age(datetime.now(UTC))
    return owner.get_derived(_build_key_from_user_role)


async def load_current_caller(
    registry: Registry, org: str, key_id: str, entrance: str, end_user: str | None = None
) -> Caller:
    """Return the caller for `key_id`, for work that starts after its request has ended."""
    owner = await find_owner(registry, org, key_id)
    if owner is None:
        raise _make_revoked_error(key_id)
    caller = get_caller(get_effective_key(owner), entrance)
    return caller.model_copy(update={"end_user": end_user}) if end_user else caller


async def require_unrevoked(registry: Registry, key_id: str) -> None:
    """Raise if `key_id` was revoked. An expired or purged key passes, so its work continues."""
    if await registry.storage.was_deleted(key_id):
        raise _make_revoked_error(key_id)


def _get_daily_limits(policy: Policy) -> DailyLimits | None:
    end_user = policy.per_end_user or UsageLimits()
    limits = DailyLimits(
        policy.calls_per_day, policy.tokens_per_day, end_user.calls_per_day, end_user.tokens_per_day
    )
    return limits if any(limits) else None


def _make_revoked_error(owner_id: str) -> ServiceError:
    if is_user(owner_id):
        return ServiceError("unauthenticated", "The user who started this was deleted.")
    if is_issuer(owner_id):
        return ServiceError("unauthenticated", "The issuer whose token started this was deleted.")
    return ServiceError("unauthenticated", "The key that started this was revoked.")


def _build_key_from_user_role(user: Record[UserAccount]) -> Record[Key]:
    return build_user_key(user, user.spec.role)


def _build_key_from_issuer(issuer: Record[Issuer]) -> Record[Key]:
    """Return an in-memory key with the id of `issuer` and the permissions of its tokens."""
    spec = issuer.spec
    policy = spec.policy.model_copy(update={"models": spec.policy.models or ()})
    key = Key(name=spec.name, policy=policy, open_variables=spec.open_variables)
    return Record.from_spec(issuer.org, key).copy_with(id=issuer.id)


def _create_caller_cache(record: Record[Key]) -> dict[str, Caller]:
    return {}
