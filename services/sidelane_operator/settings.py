import re
from typing import Annotated

from pydantic import DirectoryPath, Field, PositiveFloat, field_validator
from pydantic_settings import NoDecode

from sidelane_runtime.settings import ProcessSettings

_MAPPING_ENTRY = re.compile(r"([a-z0-9][a-z0-9-]{0,62})=([A-Za-z0-9][A-Za-z0-9_.-]{0,99})")


class OperatorSettings(ProcessSettings):
    url: str = Field(description="The gateway's URL.")
    operator_namespaces: Annotated[dict[str, str], NoDecode] = Field(
        description="The namespaces to watch, as comma-separated `NAMESPACE=ORGANISATION`."
    )
    operator_keys_dir: DirectoryPath = Field(
        description="A directory with one file for each organisation, which contains its key."
    )
    operator_resync_seconds: PositiveFloat = Field(
        10, description="The interval at which drift is detected and repaired."
    )
    operator_host: str = Field("127.0.0.1", description="The address that serves `/healthz`.")
    operator_port: int = Field(8091, gt=0, lt=65536, description="The port that serves `/healthz`.")

    @field_validator("operator_namespaces", mode="before")
    @classmethod
    def parse_namespaces(cls, text: str) -> dict[str, str]:
        organizations: dict[str, str] = {}
        for entry in text.split(","):
            match = _MAPPING_ENTRY.fullmatch(entry.strip())
            if match is None or match[1] in organizations:
                raise ValueError("each entry must be NAMESPACE=ORGANISATION, once per namespace")
            organizations[match[1]] = match[2]
        return organizations
