"""The console's static files, loaded once."""

import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


class StaticFile(NamedTuple):
    content: bytes
    media_type: str
    etag: str


@cache
def load_static_files() -> dict[str, StaticFile]:
    """Return the files by relative path, so that a request's path never reaches the file system."""
    return {
        path.relative_to(_STATIC_DIRECTORY).as_posix(): _read_file(path)
        for path in _STATIC_DIRECTORY.rglob("*")
        if path.suffix in _MEDIA_TYPES
    }


def _read_file(path: Path) -> StaticFile:
    content = path.read_bytes()
    return StaticFile(
        content, _MEDIA_TYPES[path.suffix], f'"{hashlib.sha256(content).hexdigest()[:24]}"'
    )
