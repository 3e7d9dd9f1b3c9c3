"""Loads a forms directory or a single file. Invalid forms are reported, and the others load."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from sidelane_core.yaml_parser import MAX_BYTES, YamlDocument, YamlError, parse_yaml
from sidelane_forms.definitions.form import Form, compile_form
from sidelane_forms.definitions.lint import (
    SELF_CREDENTIAL_PROBLEM,
    find_misspelled_safety_properties,
    find_regexes,
    find_self_credentials,
    lint_form,
)
from sidelane_forms.definitions.schema import Config, FormSpec, expand_alias
from sidelane_forms.js_values import JsonObject, JsonValue, deep_merge
from sidelane_forms.redaction import mask_constants

Location = tuple[str | int, ...]

_SUFFIXES = (".yaml", ".yml")
_CONFIG_KEYS = {"categories", "roles", "constants", "forms"}
_MAX_SUBFORM_DEPTH = 16


class Diagnostic(NamedTuple):
    file: str
    line: int
    message: str


@dataclass
class FormDefinitions:
    config: Config = field(default_factory=Config)
    forms: dict[str, Form] = field(default_factory=dict)
    errors: list[Diagnostic] = field(default_factory=list)
    warnings: list[Diagnostic] = field(default_factory=list)
    # Without the config's roles no user can be authorized, so no form is served.
    is_config_invalid: bool = False
    vars_files: set[Path] = field(default_factory=set)
    # The paths of the constants that any form uses to authenticate to a server.
    token_paths: set[tuple[str, ...]] = field(default_factory=set)
    # Each `regex` pattern, and the error to report if it does not compile. That needs the sandbox.
    regexes: list[tuple[str, Diagnostic]] = field(default_factory=list)

    def mask_constants(self, constants: JsonObject) -> JsonObject:
        masked_constants: JsonObject = mask_constants(constants, self.token_paths)
        return masked_constants


def find_files(path: Path) -> tuple[list[Path], list[Path]]:
    """Return the config files under `path`, in order of precedence, and the form files."""
    if not path.is_dir():
        return [path], []
    top_level_files = [file for file in sorted(path.iterdir()) if file.suffix.lower() in _SUFFIXES]
    configs = [file for file in top_level_files if file.stem.lower() in ("config", "forms")]
    directory = path / "forms"
    if not configs and not directory.is_dir() and not (path / "playbooks").is_dir():
        directory = path
    return configs, sorted(
        file
        for file in directory.rglob("*")
        if file.suffix.lower() in _SUFFIXES and not file.is_dir()
        # Skip editor and macOS metadata files, and the copies inside a mounted ConfigMap.
        if not any(part.startswith(".") for part in file.relative_to(directory).parts)
    )


def read_yaml(file: Path) -> YamlDocument:
    try:
        with file.open("rb") as stream:
            return parse_yaml(stream.read(MAX_BYTES + 1))
    except OSError as error:
        raise YamlError(1, f"cannot be read: {error.strerror}") from None


def load_definitions(path: Path) -> FormDefinitions:
    loader = _Loader(path if path.is_dir() else path.parent)
    configs, files = find_files(path)
    for file in configs + files:
        loader.read_file(file, is_config=file in configs[:1])
    return loader.link_forms()


@dataclass
class _SourceLocation:
    file: str
    document: YamlDocument
    location: Location = ()
    form: str = ""

    def make_diagnostic(self, message: str, *subpath: str | int) -> Diagnostic:
        line = self.document.find_line((*self.location, *subpath))
        return Diagnostic(
            self.file, line, f"form '{self.form}': {message}" if self.form else message
        )

    def make_diagnostics(self, error: ValidationError, raw: JsonValue) -> list[Diagnostic]:
        errors_by_location = {}
        for item in error.errors(include_input=False):
            message = item["msg"].removeprefix("Value error, ")
            if item["type"] == "model_type":
                message = "should be a mapping"
            location_text = _describe_location(item["loc"], raw)
            errors_by_location[location_text] = self.make_diagnostic(
                f"{location_text}: {message}" if location_text else message, *item["loc"]
            )
        return list(errors_by_location.values())


def _describe_location(location: Location, raw: JsonValue) -> str:
    match location:
        case ("fields", int(index), *rest) if isinstance(raw_field := raw["fields"][index], dict):
            return ", ".join([f"field '{raw_field.get('name', index + 1)}'", *map(str, rest[:3])])
    return ".".join(map(str, location))


class _InvalidDefinitionError(Exception):
    """A form cannot be linked."""


class _Loader:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._definitions = FormDefinitions()
        self._parsed_forms: dict[str, tuple[FormSpec, JsonObject, _SourceLocation]] = {}
        self._compiled: dict[str, Form] = {}

    def read_file(self, file: Path, *, is_config: bool) -> None:
        name = file.relative_to(self._directory).as_posix()
        try:
            document = read_yaml(file)
        except YamlError as error:
            self._definitions.errors.append(Diagnostic(name, error.line, error.message))
            self._definitions.is_config_invalid |= is_config
            return
        value = document.value
        if value is None:
            self._definitions.warnings.append(Diagnostic(name, 1, "the file is empty"))
        location: Location = ()
        keys = set(value) if isinstance(value, dict) else set()
        if keys & _CONFIG_KEYS and not keys & {"name", "type", "fields"}:
            self._read_config(_SourceLocation(name, document), is_config)
            location, value = ("forms",), value.get("forms")
        if isinstance(value, list):
            for index, raw in enumerate(value):
                self._add_form(raw, _SourceLocation(name, document, (*location, index)))
        elif value is not None:
            self._add_form(value, _SourceLocation(name, document, location))

    def _read_config(self, source_location: _SourceLocation, is_config: bool) -> None:
        raw = source_location.document.value
        if not is_config:
            for key in sorted({"roles", "constants"} & raw.keys()):
                text = f"`{key}` is read only from the config file, and ignored here"
                self._definitions.warnings.append(source_location.make_diagnostic(text, key))
            return
        try:
            self._definitions.config = Config.model_validate(raw)
        except ValidationError as error:
            self._definitions.errors += source_location.make_diagnostics(error, raw)
            self._definitions.is_config_invalid = True

    def _add_form(self, raw: JsonValue, source_location: _SourceLocation) -> None:
        source_location.form = str(raw.get("name") or "") if isinstance(raw, dict) else ""
        try:
            spec = FormSpec.model_validate(raw)
        except ValidationError as error:
            self._definitions.errors += source_location.make_diagnostics(error, raw)
            return
        if spec.name in self._parsed_forms:
            text = (
                f"ignored, because {self._parsed_forms[spec.name][2].file} has a form of this name"
            )
            self._definitions.warnings.append(source_location.make_diagnostic(text))
        else:
            self._parsed_forms[spec.name] = spec, raw, source_location

    def link_forms(self) -> FormDefinitions:
        for name, (_, _, source_location) in self._parsed_forms.items():
            try:
                self._definitions.forms[name] = self._compile_form(name, ())
            except _InvalidDefinitionError as error:
                self._definitions.errors.append(source_location.make_diagnostic(str(error)))
        for form in self._definitions.forms.values():
            self._definitions.token_paths.update(form.token_constants)
        shared_constants = self._definitions.mask_constants(self._definitions.config.constants)
        for name, form in self._definitions.forms.items():
            form.masked_constants = shared_constants | self._definitions.mask_constants(
                form.definition.get("vars", {})
            )
            source_location = self._parsed_forms[name][2]
            problems = [
                source_location.make_diagnostic(text, "fields", index)
                for index, text in lint_form(form)
            ]
            problems += [
                source_location.make_diagnostic(f"`{path[-1]}` {SELF_CREDENTIAL_PROBLEM}", *path)
                for path in find_self_credentials(form)
            ]
            self._definitions.warnings += problems
            form.warnings += [problem.message for problem in problems]
            for index, subject, pattern in find_regexes(form):
                message = f"{subject} has a regex that is not a valid JavaScript regular expression"
                self._definitions.regexes.append(
                    (pattern, source_location.make_diagnostic(message, "fields", index))
                )
        return self._definitions

    def _compile_form(self, name: str, ancestors: tuple[str, ...]) -> Form:
        if name in ancestors:
            raise _InvalidDefinitionError(f"the subform '{name}' contains itself")
        if len(ancestors) > _MAX_SUBFORM_DEPTH:
            raise _InvalidDefinitionError(
                f"subforms are nested more than {_MAX_SUBFORM_DEPTH} deep"
            )
        if ancestors and (
            name not in self._parsed_forms or self._parsed_forms[name][0].type != "subform"
        ):
            raise _InvalidDefinitionError(f"there is no form '{name}' of type subform")
        if name not in self._compiled:
            spec, raw, source_location = self._parsed_forms[name]
            fields = [expand_alias(raw_field) for raw_field in raw.get("fields") or []]
            definition = {
                **raw,
                "fields": fields,
                "source": source_location.file.removeprefix("forms/"),
            }
            form = compile_form(
                spec, definition, lambda sub: self._compile_form(sub, (*ancestors, name))
            )
            if error_message := next(find_misspelled_safety_properties(form), None):
                raise _InvalidDefinitionError(error_message)
            variables = self._load_vars_files(spec.vars_files)
            definition.pop("vars", None)
            if variables:
                definition["vars"] = variables
            if form.subforms and spec.type != "subform":
                definition["subforms"] = [sub.definition for sub in form.subforms.values()]
            form.constants = self._definitions.config.constants | variables
            for subform in form.subforms.values():
                # Only prevents warnings about a parent's vars being unknown names in the subform.
                subform.constants = form.constants | subform.constants
            self._compiled[name] = form
        return self._compiled[name]

    def _load_vars_files(self, names: Sequence[str]) -> JsonObject:
        merged: JsonObject = {}
        for name in names:
            file = self._directory / name
            if not file.exists() and (self._directory / "vars" / name).exists():
                file = self._directory / "vars" / name
            self._definitions.vars_files.add(file)
            try:
                value = read_yaml(file).value or {}
            except YamlError as error:
                raise _InvalidDefinitionError(f"vars file {name}, {error}") from None
            if not isinstance(value, dict):
                raise _InvalidDefinitionError(f"vars file {name} should contain a mapping")
            merged = deep_merge(merged, value)
        return merged
