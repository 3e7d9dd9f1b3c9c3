"""The Skills extension: a skill is a directory of resources, with a manifest of their digests."""

from collections.abc import Callable
from typing import Any

SKILLS_EXTENSION = "io.modelcontextprotocol/skills"
LIST_SKILLS = "skills/list"
GET_SKILL = "skills/get"
READ_DIRECTORY = "resources/directory/read"
DIRECTORY_READ_OPTION = "directoryRead"


def parse_skills_capability(capabilities: object) -> dict[str, bool] | None:
    """Return the known options of the extension, or None if `capabilities` does not have it."""
    match capabilities:
        case {"extensions": {"io.modelcontextprotocol/skills": dict(options)}}:
            return {DIRECTORY_READ_OPTION: options.get(DIRECTORY_READ_OPTION) is True}
    return None


def is_valid_skill(skill: object) -> bool:
    match skill:
        case {"uri": str(), "frontmatter": dict(), "resources": "dynamic"}:
            return True
        case {"uri": str(), "frontmatter": dict(), "resources": list(files)}:
            return all(
                isinstance(file, dict) and isinstance(file.get("uri"), str) for file in files
            )
    return False


def map_skill_uris(skill: dict[str, Any], map_uri: Callable[[str], str]) -> dict[str, Any]:
    """Return a copy of the valid `skill` with `map_uri` applied to its URI and its files."""
    files = skill["resources"]
    if isinstance(files, list):
        files = [file | {"uri": map_uri(file["uri"])} for file in files]
    return skill | {"uri": map_uri(skill["uri"]), "resources": files}
