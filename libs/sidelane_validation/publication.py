"""Sharing a connector or an MCP server with other organisations."""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from sidelane_core.errors import make_validation_error
from sidelane_core.limits import Limits
from sidelane_validation.auth import PER_USER_AUTH_TYPES, NoAuth
from sidelane_validation.connector import ApiConnector
from sidelane_validation.declaration import Declaration
from sidelane_validation.mcp.server import McpServer

CredentialMode = Literal["none", "travels", "installer"]
PublishableDeclaration = ApiConnector | McpServer

ALL_ORGANIZATIONS = "*"


class Publication(Declaration):
    collection = "publications"
    id_prefix = "pub"

    description: str = ""
    tool: str = Field(pattern=r"^(api|mcp)__.+$", description="`api__NAME` or `mcp__NAME`.")
    credential: CredentialMode = "none"
    organizations: list[str] = Field(description='Who may install it: names, or `"*"` for all.')
    definition: dict[str, Any] = Field(
        {}, description="The tool as it was published, without its secrets. Set by Sidelane."
    )

    def check_rules(self, limits: Limits) -> None:
        auth_type = self.definition.get("auth", {}).get("type")
        # The tokens of an installer's end users must not go where the publisher chooses.
        if self.credential == "travels" and auth_type in PER_USER_AUTH_TYPES:
            message = f"{auth_type} cannot travel. Publish with the credential installer."
            raise make_validation_error("credential", message)
        if self.credential == "travels" and self.definition.get("auth") == NoAuth().model_dump():
            value_types = (entry["type"] for entry in self.definition["install_values"].values())
            if "secret" not in value_types and "discovery_auth" not in self.definition:
                raise make_validation_error(
                    "credential", "This tool has no credential to share with installers."
                )

    def is_offered_to(self, org: str) -> bool:
        return ALL_ORGANIZATIONS in self.organizations or org in self.organizations

    def get_tool_dependencies(self) -> Sequence[str]:
        return [self.tool if self.tool.startswith("api__") else f"{self.tool}__*"]


class Installation(Declaration):
    """Links an organisation's copy of a published tool to its publication."""

    collection = "installations"
    id_prefix = "ins"
    has_version_history = False

    publisher: str
    publication: str
    publication_version: int
    credential: CredentialMode
    # The tool prefix and id of the copy, which has the same name as this installation.
    kind: Literal["api", "mcp"]
    tool_id: str
    # The names of the install values that the installer set. An upgrade preserves them.
    chosen: list[str] = []


class InstallRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str | None = Field(None, description="The tool's name here. By default, as published.")
    auth: dict[str, Any] | None = Field(None, description="Where `credential` is `installer`.")
    discovery_auth: dict[str, Any] | None = Field(
        None, description="For an MCP server, unless the credential travels."
    )
    install_values: dict[str, Any] = Field({}, description="Unless the credential travels.")


def check_authorization_conflict(spec: PublishableDeclaration, credential: CredentialMode) -> None:
    """Reject an Authorization header in `spec` if the publication has a `credential`."""
    field, headers = (
        ("request", spec.request.headers)
        if isinstance(spec, ApiConnector)
        else ("headers", spec.headers)
    )
    if credential != "none" and "authorization" in map(str.lower, headers):
        message = "A tool that is published with a credential cannot write Authorization."
        raise make_validation_error(field, message)
