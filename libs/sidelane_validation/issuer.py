"""An identity provider whose JWTs authenticate an organisation's end users."""

import re
from typing import Annotated

from pydantic import Field, StringConstraints

from sidelane_core.errors import make_validation_error
from sidelane_core.limits import Limits
from sidelane_validation.declaration import Declaration
from sidelane_validation.identity import Policy

# Signing keys that can be modified in transit would let an attacker sign any token.
SECURE_URL_PATTERN = re.compile(r"https://.+|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?(/.*)?")

_Identifier = Annotated[str, StringConstraints(pattern=r"^[^\x00-\x20\x7f]+$", max_length=2048)]
_Name = Annotated[str, StringConstraints(min_length=1, max_length=256)]
# The scope-token of RFC 6749, which is safe in a quoted header parameter.
_OAuthScope = Annotated[str, StringConstraints(pattern=r"^[!#-\[\]-~]+$", max_length=256)]


class Issuer(Declaration):
    collection = "issuers"
    id_prefix = "iss"

    description: str = ""
    issuer: _Identifier = Field(description="The `iss` of its tokens, such as its OIDC issuer URL.")
    audience: _Identifier = Field(description="A value that the `aud` of a token must contain.")
    jwks_uri: _Identifier | None = Field(
        None, description="The URL of its signing keys. Null reads it from the issuer's metadata."
    )
    subject_claim: _Name = Field("sub", description="The path of the claim with the end user's id.")
    variables: dict[_Name, _Name] = Field(
        {}, description="The claim path of each bound variable, such as `tenant.id`."
    )
    open_variables: tuple[_Name, ...] = Field(
        (), max_length=1000, description="The only variable names that a request may send."
    )
    oauth_scopes: tuple[_OAuthScope, ...] = Field(
        (), max_length=20, description="The scopes that an MCP client is told to request."
    )
    policy: Policy = Field(Policy(), description="As on a key. A null `models` allows no model.")

    @property
    def audience_key(self) -> tuple[str, str]:
        """What selects this entry for a token. It is unique in the deployment."""
        return self.issuer.rstrip("/"), self.audience

    def check_rules(self, limits: Limits) -> None:
        url = self.jwks_uri or self.issuer
        if not SECURE_URL_PATTERN.fullmatch(url):
            field = "jwks_uri" if self.jwks_uri else "issuer"
            raise make_validation_error(field, f"{field} must be an https URL.")
        if not self.jwks_uri and re.search("[?#]", url):
            raise make_validation_error("issuer", "issuer cannot have a query or a fragment.")
        if len(self.variables) > limits.max_variables:
            message = f"variables contains more than {limits.max_variables} names."
            raise make_validation_error("variables", message)
        if self.variables.keys() & self.open_variables:
            raise make_validation_error("open_variables", "A name cannot be both bound and open.")
