"""Declaration files: a list of entries under the name of each collection."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from sidelane import Declared, Problem
from sidelane_cli.errors import CommandError
from sidelane_cli.remote.yaml_files import NodePath, YamlFile, read_file
from sidelane_core.yaml_hints import QUOTE_PLACEHOLDER_HINT

_SUFFIXES = (".yaml", ".yml", ".json")
_DOTTED_PATH = re.compile(r"[\w$-]+(?:\.[\w$-]+)*")
_STRUCTURE_HINT = "A file lists entries under a collection's name, such as `api_connectors:`."


@dataclass(repr=False)
class DeclarationEntry:
    file: YamlFile
    # The document index, the collection name and, in a list, the entry index.
    path: NodePath
    declared: Declared
    # For each secret left unchanged, by path: the environment variable that would set it.
    unset_variables: dict[str, str] = field(default_factory=dict)

    def format_error(self, field: str, message: str) -> str:
        """Prefix `message` with the location of `field`, or of a longer path that starts it."""
        dotted_path = match[0] if (match := _DOTTED_PATH.match(message)) else ""
        steps = self._iter_existing_segments(
            dotted_path if dotted_path.startswith(f"{field}.") else field
        )
        location = self.file.get_location(
            self.path[:2] if field == "collection" else [*self.path, *steps]
        )
        hint = (
            f" Set {', '.join(self.unset_variables.values())}."
            if dotted_path in self.unset_variables
            else ""
        )
        body = self.declared["body"]
        name = body.get("name", body.get("username"))
        label = f"{self.path[1]}/{name}" if isinstance(name, str) else self.path[1]
        return f"{location}: {label}: {message}{hint}"

    def _iter_existing_segments(self, dotted_path: str) -> Iterator[str | int]:
        """Yield the segments of `dotted_path` in the file, skipping variant tags (`bearer`)."""
        node: Any = self.declared["body"]
        for segment in dotted_path.split("."):
            step: Any = int(segment) if isinstance(node, list) and segment.isdecimal() else segment
            if isinstance(node, dict | list) and step in _get_keys(node):
                node = node[step]
                yield step


class Declarations:
    """The entries parsed from files, and every error that is detectable without the server."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.entries: list[DeclarationEntry] = []
        self.errors: list[str] = []
        files = {os.path.realpath(file): file for path in paths for file in _list_files(path)}
        for path in files.values():
            try:
                self._load_file(read_file(path))
            except CommandError as error:
                self.errors.append(str(error))

    def format_problem(self, problem: Problem) -> str:
        match = re.fullmatch(r"declarations\.(\d+)\.?(.*)", problem.field)
        if match is None:
            return problem.message
        return self.entries[int(match[1])].format_error(match[2], problem.message)

    def _load_file(self, file: YamlFile) -> None:
        for document_index, document in enumerate(file.documents):
            if not isinstance(document, dict) or "name" in document:
                self.errors.append(f"{file.get_location([document_index])}: {_STRUCTURE_HINT}")
                continue
            for collection, entries in document.items():
                # As in Compose files, x-NAME keys are for defining anchors.
                if collection.startswith("x-") or entries is None:
                    continue
                if not isinstance(entries, list):
                    self._add_entry(file, [document_index, collection], entries)
                    continue
                for index, body in enumerate(entries):
                    self._add_entry(file, [document_index, collection, index], body)

    def _add_entry(self, file: YamlFile, path: NodePath, body: object) -> None:
        if not isinstance(body, dict):
            self.errors.append(
                f"{file.get_location(path)}: An entry is a mapping of fields. {_STRUCTURE_HINT}"
            )
            return
        entry = DeclarationEntry(
            file, path, Declared(collection=str(path[1]), body=body, secrets=[])
        )
        entry.declared["body"] = {
            name: self._resolve_node(entry, [name], v) for name, v in body.items()
        }
        self.entries.append(entry)

    def _resolve_node(self, entry: DeclarationEntry, path: list[str | int], node: Any) -> Any:
        if isinstance(node, list):
            return [
                self._resolve_node(entry, [*path, index], item) for index, item in enumerate(node)
            ]
        if not isinstance(node, dict):
            return node
        if entry.file.is_unquoted_placeholder([*entry.path, *path], node):
            self.errors.append(
                entry.format_error(".".join(map(str, path)), f"{QUOTE_PLACEHOLDER_HINT}.")
            )
        elif "$env" in node:
            return self._resolve_secret(entry, path, node)
        return {name: self._resolve_node(entry, [*path, name], item) for name, item in node.items()}

    def _resolve_secret(
        self, entry: DeclarationEntry, path: list[str | int], node: dict[str, Any]
    ) -> Any:
        variable, dotted_path = node["$env"], ".".join(map(str, path))
        if not isinstance(variable, str) or node.keys() - {"$env", "$keep"}:
            error_message = (
                f"{dotted_path} takes $env with a variable's name, and beside it only $keep."
            )
        elif value := os.environ.get(variable):
            entry.declared["secrets"].append(path)
            return value
        elif node.get("$keep") is True:
            entry.declared["secrets"].append(path)
            entry.unset_variables[dotted_path] = variable
            return {"$keep": True}
        else:
            error_message = f"The environment variable {variable} is not set, or is empty."
        self.errors.append(entry.format_error(dotted_path, error_message))
        return None


def build_export_document(declarations: Sequence[Declared]) -> dict[str, list[dict[str, Any]]]:
    """Group `declarations` by collection, with a unique `$env` and `$keep` for each secret."""
    content, used_names = defaultdict(list), set()
    for declared in declarations:
        collection, body = declared["collection"], declared["body"]
        for path in declared["secrets"]:
            segments = [collection, body["name"], *(step for step in path if step != "value")]
            name = re.sub(r"[^A-Z0-9]+", "_", "_".join(map(str, segments)).upper())
            # Otherwise `a-b` and `a.b` would share a variable, and therefore a secret.
            while name in used_names:
                name += "_"
            used_names.add(name)
            parent: Any = reduce(getitem, path[:-1], body)  # type: ignore[arg-type]
            parent[path[-1]] = {"$env": name, "$keep": True}
        content[collection].append(body)
    return dict(content)


def _get_keys(node: dict[str, Any] | list[Any]) -> Any:
    return node if isinstance(node, dict) else range(len(node))


def _list_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*")
        if file.suffix.lower() in _SUFFIXES
        and not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
