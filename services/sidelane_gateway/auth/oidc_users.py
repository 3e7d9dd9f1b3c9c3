"""Maps the claims of a verified token to a stored user, who can own runs and schedules."""

from datetime import UTC, datetime
from typing import NamedTuple

from sidelane_core.errors import ServiceError
from sidelane_core.parsing import parse_model
from sidelane_gateway.auth.claims import Claims, get_claim
from sidelane_gateway.auth.settings import ROLES, SignInSettings
from sidelane_gateway.auth.tombstones import reject_revoked_token
from sidelane_gateway.identity import hash_token
from sidelane_runtime.records import Record, Registry, retry_on_conflict
from sidelane_validation.identity import DEFAULT_ORGANIZATION
from sidelane_validation.users import OIDC_PREFIX, Role, UserAccount


class OidcUser(NamedTuple):
    user: Record[UserAccount]
    # The lower of this token's role and the newest token's role.
    role: Role


async def resolve_oidc_user(
    registry: Registry, settings: SignInSettings, claims: Claims
) -> OidcUser:
    claimed_groups = get_claimed_groups(claims, settings.oidc_groups_claim)
    groups = claimed_groups or []
    role = max(
        (settings.oidc_roles.get(group, "none") for group in (*groups, "*")), key=ROLES.index
    )
    # The prefix prevents a collision with the hash of a key.
    lookup = OIDC_PREFIX + hash_token(f"{claims['iss']} {claims['sub']}")
    issued_at = datetime.fromtimestamp(int(claims["iat"]), UTC)
    asserted_fields = {
        "groups": tuple(f"oidc/{group}" for group in groups),
        "role": role,
        "asserted_at": issued_at,
    }
    name = OIDC_PREFIX + str(claims.get(settings.oidc_username_claim) or claims["sub"])

    async def store_user() -> Record[UserAccount]:
        if registry.get_by_secondary_key(lookup) is None:
            # Another replica may have just written the user or their tombstone.
            await registry.sync()
        reject_revoked_token(registry, lookup, name, issued_at)
        if claimed_groups is None:
            known_user = registry.get_by_secondary_key(lookup) or registry.get_by_name(
                UserAccount, DEFAULT_ORGANIZATION, name
            )
            _require_no_stored_groups(known_user, settings.oidc_groups_claim)
            if known_user is None and role == "none":
                raise _make_missing_groups_error(settings.oidc_groups_claim)
        return await _upsert_user(registry, lookup, name, asserted_fields)

    user = await retry_on_conflict(registry, store_user)
    if claimed_groups is None and role == "none":
        raise _make_missing_groups_error(settings.oidc_groups_claim)
    if (role, user.spec.role) == ("forms", "viewer"):
        # `forms` ranks lower, but has the scope `call`, which the newest token does not grant.
        return OidcUser(user, "viewer")
    return OidcUser(user, min(role, user.spec.role, key=ROLES.index))


def get_claimed_groups(claims: Claims, claim: str) -> list[str] | None:
    """Return the groups in `claims`, or None if `claim` is absent.

    `claim` is a dotted path, or a literal name that contains dots, such as a URL.
    """
    value = get_claim(claims, claim)
    if value is None:
        return None
    values = value if isinstance(value, list) else [value]
    return sorted({group for group in values if isinstance(group, str)})


def _require_no_stored_groups(user: Record[UserAccount] | None, claim: str) -> None:
    """Reject a token without `claim` if `user` has unexpired groups.

    An absent claim means either no groups or a client that does not receive them, so the token may
    neither clear the stored groups nor use them.
    """
    if user and user.spec.groups and not user.spec.is_assertion_expired(datetime.now(UTC)):
        message = f"This token lacks the claim {claim}, which a user with groups requires."
        raise ServiceError("forbidden", message)


def _make_missing_groups_error(claim: str) -> ServiceError:
    return ServiceError(
        "forbidden",
        f"The identity provider sent no claim {claim}, so this user has no role. "
        "Check SIDELANE_OIDC_GROUPS_CLAIM and SIDELANE_OIDC_SCOPES.",
    )


async def _upsert_user(
    registry: Registry, lookup: str, name: str, asserted_fields: Claims
) -> Record[UserAccount]:
    user: Record[UserAccount] | None = registry.get_by_secondary_key(lookup)
    # Store `asserted_at` even if nothing else changes, or an older token could revert the user.
    if user and user.spec.asserted_at and asserted_fields["asserted_at"] <= user.spec.asserted_at:
        return user
    if user is None:
        if asserted_fields["role"] == "none":
            raise ServiceError(
                "forbidden", "None of your groups has a role in SIDELANE_OIDC_ROLES."
            )
        # A user that was applied from an export has no subject yet.
        user = registry.get_by_name(UserAccount, DEFAULT_ORGANIZATION, name)
        if user and user.lookup:
            message = "This username belongs to another subject at the identity provider."
            raise ServiceError("forbidden", message)
    spec = parse_model(UserAccount, {"name": user.name if user else name, **asserted_fields})
    record = Record.from_spec(DEFAULT_ORGANIZATION, spec, user).copy_with(lookup=lookup)
    await registry.write_records([record])
    return record
