"""A language model that turns may use. It belongs to the deployment or to one organisation."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from sidelane_core.errors import make_validation_error
from sidelane_core.limits import Limits
from sidelane_core.sensitive_values import Secret
from sidelane_validation.auth import check_header_secret
from sidelane_validation.declaration import Declaration
from sidelane_validation.urls import parse_origin

Provider = Literal["openai-chat", "openai-responses", "anthropic"]

_BASE_URLS: dict[Provider, str] = {
    "openai-chat": "https://api.openai.com/v1",
    "openai-responses": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
}
# Any other query parameter could hold a credential, which would be stored in plaintext.
_AZURE_QUERY = re.compile(r"api-version=[\w.-]{1,40}", re.ASCII)


class Model(Declaration):
    collection = "models"
    id_prefix = "mdl"

    # Allows a colon, as in `llama3.2:1b`.
    name: Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:-]{0,99}$")]
    description: str = ""
    provider: Provider
    model: Annotated[str, StringConstraints(min_length=1, max_length=256)] | None = Field(
        None, description="The provider's name for it. By default, `name`."
    )
    base_url: str | None = Field(
        None, description="As the provider's SDK takes it. By default, the provider's own."
    )
    api_key: Secret | None = None
    timeout_seconds: float = Field(
        600, gt=0, le=3600, strict=True, description="The deadline of one request to the model."
    )
    fallbacks: list[str] = Field(
        [],
        max_length=8,
        exclude_if=lambda names: not names,
        description="Models to try in order if this one is overloaded or unreachable.",
    )

    @property
    def url(self) -> str:
        """The base URL without its query."""
        return (self.base_url or _BASE_URLS[self.provider]).strip().partition("?")[0].rstrip("/")

    @property
    def url_query(self) -> str:
        return (self.base_url or "").strip().partition("?")[2]

    def build_endpoint_url(self, path: str) -> str:
        return f"{self.url}{path}?{query}" if (query := self.url_query) else self.url + path

    def check_rules(self, limits: Limits) -> None:
        self.get_origins()
        if "#" in self.url or (self.url_query and not _AZURE_QUERY.fullmatch(self.url_query)):
            raise make_validation_error(
                "base_url", "base_url cannot have a fragment, or a query other than api-version."
            )
        if self.api_key:
            check_header_secret(self.api_key, "api_key", "api_key")

    def get_origins(self) -> Sequence[str]:
        return [parse_origin(self.url, "base_url")]
