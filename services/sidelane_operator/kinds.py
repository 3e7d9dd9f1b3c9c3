"""The custom resource kinds: one for each collection that `/apply` accepts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from sidelane_contracts.schedules import SCHEDULES, DeclaredSchedule
from sidelane_validation.agent import Agent
from sidelane_validation.composite.alias import Alias
from sidelane_validation.composite.script import Script
from sidelane_validation.composite.workflow import Workflow
from sidelane_validation.connector import ApiConnector
from sidelane_validation.evaluation import EvalSuite, Scenario
from sidelane_validation.issuer import Issuer
from sidelane_validation.mcp.server import McpServer
from sidelane_validation.model import Model
from sidelane_validation.oauth_client import OAuthClient
from sidelane_validation.policy import ToolPolicy
from sidelane_validation.publication import Publication
from sidelane_validation.toolset import Toolset
from sidelane_validation.users import StoredCredential, UserAccount

GROUP = "sidelane.dev"
VERSION = "v1alpha1"

JsonObject = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Kind:
    name: str
    plural: str
    model: type[BaseModel]

    @cached_property
    def schema(self) -> JsonObject:
        return self.model.model_json_schema()

    @property
    def collection(self) -> str:
        return getattr(self.model, "collection", SCHEDULES)


KINDS = (
    Kind("Agent", "agents", Agent),
    Kind("Alias", "aliases", Alias),
    Kind("ApiConnector", "apiconnectors", ApiConnector),
    Kind("Credential", "credentials", StoredCredential),
    Kind("EvalScenario", "evalscenarios", Scenario),
    Kind("EvalSuite", "evalsuites", EvalSuite),
    Kind("Issuer", "issuers", Issuer),
    Kind("McpServer", "mcpservers", McpServer),
    Kind("Model", "models", Model),
    Kind("OAuthClient", "oauthclients", OAuthClient),
    Kind("Policy", "policies", ToolPolicy),
    Kind("Publication", "publications", Publication),
    Kind("Schedule", "schedules", DeclaredSchedule),
    Kind("Script", "scripts", Script),
    Kind("Toolset", "toolsets", Toolset),
    Kind("User", "users", UserAccount),
    Kind("Workflow", "workflows", Workflow),
)
