"""The base class of API connectors and MCP servers: an external URL with a credential."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field, StrictBool

from sidelane_core.limits import Limits
from sidelane_core.sensitive_values import Secret, Variables
from sidelane_validation.auth import Auth, NoAuth, check_auth
from sidelane_validation.call_variables import CallVariables
from sidelane_validation.declaration import Declaration
from sidelane_validation.install_values import InstallValues, SecretValue, get_secret_path
from sidelane_validation.templates import TemplateValues


class UpstreamDeclaration(Declaration):
    description: str = ""
    install_values: InstallValues = {}
    call_variables: CallVariables = CallVariables()
    auth: Auth = NoAuth()
    timeout_seconds: float = Field(30, gt=0, strict=True, description="The call's total deadline.")
    propagate_trace_context: StrictBool = Field(
        True, description="Send the call's W3C `traceparent` to the upstream."
    )

    def check_rules(self, limits: Limits) -> None:
        check_auth(self.auth)
        limits.check_timeout(self.timeout_seconds)

    def get_secret_variables(self) -> Sequence[str]:
        return self.call_variables.secret_names

    def build_template_values(
        self, secrets: Mapping[str, Secret], variables: Variables, arguments: Mapping[str, Any]
    ) -> TemplateValues:
        """Build the placeholder values of one call. `secrets` are the decrypted stored secrets."""
        install = {
            name: secrets[get_secret_path(name)].reveal()
            if isinstance(entry, SecretValue)
            else entry.value
            for name, entry in self.install_values.items()
        }
        return {
            "install": install,
            "variable": self.call_variables.resolve_values(variables),
            "argument": arguments,
        }

    def list_secrets_to_mask(
        self, secrets: Mapping[str, Secret], variables: Variables
    ) -> list[str]:
        """List the secrets that a call sends, which its result may therefore contain."""
        request_values = variables.reveal()
        stored_secrets = [secret.reveal() for secret in secrets.values()]
        return stored_secrets + [
            str(request_values[n]) for n in self.call_variables.secret_names if n in request_values
        ]
