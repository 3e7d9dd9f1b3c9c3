"""Evaluation of the `If-Match` precondition."""

from sidelane_core.errors import ServiceError


def require_version_match(version: int, if_match: str | None) -> None:
    tags = [tag.strip().removeprefix("W/").strip('"') for tag in (if_match or "*").split(",")]
    if "*" not in tags and str(version) not in tags:
        message = f"If-Match does not name the current version, {version}."
        raise ServiceError("precondition_failed", message)
