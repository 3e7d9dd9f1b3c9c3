"""The file helpers, confined to the forms directory and SIDELANE_FORMS_READABLE_DIRS."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice
from pathlib import Path

from sidelane_core.yaml_parser import MAX_BYTES, YamlError
from sidelane_forms.definitions.loader import read_yaml
from sidelane_forms.errors import EvaluationError
from sidelane_forms.js_values import JsonObject, JsonValue, parse_json

_MAX_ENTRIES = 100_000


class FileReader:
    def __init__(self, directories: Sequence[Path]) -> None:
        """A relative path is resolved against the first of `directories`."""
        self._directories = directories

    def read_file(self, path: str, *, as_yaml: bool) -> JsonValue:
        file = self._resolve_path(path)
        try:
            file_stat = file.stat()
            if not file.is_file() or file_stat.st_size > MAX_BYTES:
                raise EvaluationError(f"not a file of at most {MAX_BYTES // 2**20} MB", path)
            return _parse_file(
                file, as_yaml, (file_stat.st_ino, file_stat.st_size, file_stat.st_ctime_ns)
            )
        except OSError as error:
            raise EvaluationError(f"the file cannot be read ({error.strerror})", path) from None
        except YamlError as error:
            raise EvaluationError("the file is not valid YAML", f"{path}, {error}") from None
        except (ValueError, RecursionError) as error:
            line = f", line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
            raise EvaluationError("the file is not valid JSON", path + line) from None

    def list_entries(self, path: str, recursive: bool) -> list[JsonObject]:
        directory = self._resolve_path(path)
        if not directory.is_dir():
            raise EvaluationError("there is no such directory", path)
        entries = sorted(islice(directory.glob("**/*" if recursive else "*"), _MAX_ENTRIES + 1))
        if len(entries) > _MAX_ENTRIES:
            raise EvaluationError(f"the directory has more than {_MAX_ENTRIES} entries", path)
        return [_serialize_entry(directory, entry) for entry in entries if entry.exists()]

    def _resolve_path(self, path: str) -> Path:
        if self._directories and "\0" not in path:
            target = (self._directories[0] / path).resolve()
            if any(target.is_relative_to(directory.resolve()) for directory in self._directories):
                return target
        raise EvaluationError(
            "the path is outside the forms directory and SIDELANE_FORMS_READABLE_DIRS", path
        )


@lru_cache(maxsize=64)
def _parse_file(file: Path, as_yaml: bool, _version: object) -> JsonValue:
    return read_yaml(file).value if as_yaml else parse_json(file.read_bytes())


def _serialize_entry(directory: Path, entry: Path) -> JsonObject:
    file_stat = entry.stat()
    return {
        "path": entry.relative_to(directory).as_posix() + ("/" if entry.is_dir() else ""),
        "name": entry.name,
        "isDirectory": entry.is_dir(),
        "size": file_stat.st_size,
        "modified": datetime.fromtimestamp(file_stat.st_mtime, UTC).isoformat(),
    }
