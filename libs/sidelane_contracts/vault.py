"""Requests to the vault."""

from pydantic import Field

from sidelane_contracts.base import Empty, Message, Subject
from sidelane_core.sensitive_values import Secret


class Plaintexts(Message):
    """Each ciphertext is bound to the organisation, the owner and its name."""

    org: str
    owner: str
    secrets: dict[str, Secret]


class Ciphertexts(Message):
    org: str
    owner: str
    sealed: dict[str, str]


class Digests(Message):
    digests: dict[str, str]


class OrganizationKeyQuery(Message):
    org: str
    version: int = Field(ge=1)
    # Whether to create a missing key. A reader does not, so that it reports the loss.
    create: bool


class OrganizationKey(Message):
    # In base64.
    key: Secret


class Rotation(Message):
    key_version: int = Field(description="The data key that encrypts from now on.")
    rewrapped: int = Field(description="Data keys that the first encryption key now protects.")
    unreadable: int = Field(description="Data keys that none of the encryption keys opens.")


SEAL = Subject("vault", "seal", Plaintexts, Ciphertexts)
OPEN = Subject("vault", "open", Ciphertexts, Plaintexts)
DIGEST = Subject("vault", "digest", Plaintexts, Digests)
GET_ORGANIZATION_KEY = Subject(
    "vault", "get_organization_key", OrganizationKeyQuery, OrganizationKey
)
ROTATE = Subject("vault", "rotate", Empty, Rotation)
