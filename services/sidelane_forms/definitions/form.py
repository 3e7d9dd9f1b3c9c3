"""A compiled form: expressions compiled, fields linked and sorted by dependency."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from sidelane_forms.definitions.schema import (
    JOB_RESTRICTIONS,
    FieldRule,
    FieldSpec,
    FormSpec,
    WizardStep,
)
from sidelane_forms.expressions.compiler import Expression, compile_expression
from sidelane_forms.expressions.credential_detection import find_auth_secrets
from sidelane_forms.expressions.placeholders import (
    PARENT,
    Reference,
    find_references,
    parse_reference,
)
from sidelane_forms.js_values import UNDEFINED, JsonObject, hash_json

KeyPath = tuple[str, ...]


@dataclass(eq=False, repr=False)
class FormField:
    spec: FieldSpec
    subform: Form | None = None
    step: WizardStep | None = None
    # The names of the fields that its visibility, its value and its validation depend on.
    visibility_inputs: list[str] = field(default_factory=list)
    value_inputs: list[str] = field(default_factory=list)
    validation_inputs: list[str] = field(default_factory=list)
    # The fields that are resolved before it, and the paths that it reads in the parent form.
    prerequisites: list[str] = field(default_factory=list)
    parent_paths: list[KeyPath] = field(default_factory=list)
    # The paths in its value that another field uses to authenticate to a server.
    token_paths: list[KeyPath] = field(default_factory=list)

    def __post_init__(self) -> None:
        spec = self.spec
        self.name = spec.name
        self.type = spec.type
        self.label = spec.label or spec.name
        self.multiple = spec.type == "enum" and (spec.multiple or spec.horizontal)
        self.has_rows = spec.type in ("list", "table")
        self.is_output = spec.output and not spec.no_output
        text = f"$({spec.options_from})" if spec.options_from else spec.expression
        self.expression = _compile_optional(text, local=spec.run_local)
        is_script = spec.eval_default and isinstance(spec.default, str)
        self.default_script = _compile_optional(spec.default if is_script else "", local=True)
        when = self.step.when.replace(f"$({PARENT}.", "$(") if self.step else ""
        self.when = _compile_optional(when, local=True)
        self.auth_secrets = find_auth_secrets(text)
        self.dynamic = bool(self.expression or spec.query)
        self.has_lookup = self.expression.has_lookup if self.expression else bool(spec.query)
        self.computed = spec.type in ("expression", "html") or (
            spec.type == "yaml" and (self.dynamic or spec.value is not UNDEFINED)
        )
        is_locked = self.computed and not spec.editable and self.subform is None
        self.accepts_input = not is_locked and not (spec.type == "yaml" and spec.readonly)
        lower_bounds = spec.min_value, spec.min_length, spec.min_size
        upper_bounds = spec.max_value, spec.max_length, spec.max_size
        self.bounds = [bound for bound in lower_bounds + upper_bounds if bound is not None]
        self.conditions = [
            parse_reference(entry.name.removeprefix("!")) for entry in spec.dependencies
        ]
        self.visibility_references = self.conditions + _get_references(self.when)
        self.value_references = [
            *(_get_references(self.expression) if self.expression else find_references(spec.query)),
            *(
                _get_references(self.default_script)
                if self.default_script
                else find_references(spec.default)
            ),
            *find_references(spec.jq),
        ]

    @cached_property
    def rule_references(self) -> list[Reference]:
        spec = self.spec
        rules = [spec.valid_if, spec.valid_if_not, spec.not_in, spec.is_in, spec.regex]
        texts = [self.label, *self.bounds]
        texts += [rule.description for rule in rules if rule]
        names = [rule.field for rule in rules if isinstance(rule, FieldRule)] + [spec.same_as]
        return [
            *map(parse_reference, filter(None, names)),
            *(r for t in texts for r in find_references(t)),
        ]

    @property
    def depends_on(self) -> list[str]:
        return list(dict.fromkeys(self.value_inputs + self.visibility_inputs))

    @cached_property
    def output_keys(self) -> set[str]:
        """The last key of each extravars path that the field is written to."""
        return {re.sub(r".*[./]|\[.*", "", path) for path in self.spec.model or [self.name]}

    @property
    def restricts_job(self) -> bool:
        return self.is_output and any(
            f"__{name}__" in self.output_keys for name in JOB_RESTRICTIONS
        )

    @cached_property
    def insert_marker(self) -> str:
        spec = self.spec
        tracked = spec.delete_marker or spec.update_marker or not spec.allow_delete
        return spec.insert_marker or ("__inserted__" if tracked else "")

    @cached_property
    def markers(self) -> list[str]:
        return [
            m for m in (self.insert_marker, self.spec.update_marker, self.spec.delete_marker) if m
        ]


def split_model_path(model_prefix: str, path: str) -> KeyPath:
    """Return the keys of `path` below `model_prefix`, a wizard step's `defaultModel`.

    A leading slash in `path` bypasses the prefix.
    """
    full_path = path[1:] if path.startswith("/") else f"{model_prefix}.{path}"
    return tuple(filter(None, full_path.split(".")))


def _compile_optional(text: str, *, local: bool) -> Expression | None:
    return compile_expression(text, local=local) if text.strip() else None


def _get_references(expression: Expression | None) -> list[Reference]:
    return [placeholder.reference for placeholder in expression.placeholders] if expression else []


@dataclass(eq=False, repr=False)
class Form:
    spec: FormSpec
    # The form as written, with `source`, `vars` and `subforms` added. Jobs read it to run.
    definition: JsonObject
    fields: dict[str, FormField]
    constants: JsonObject = field(default_factory=dict)
    masked_constants: JsonObject = field(default_factory=dict)
    # True for a table's columns, which reference the table's sibling fields without a prefix.
    inline: bool = False
    # The tokens that its fields authenticate with: constants, and paths in the parent form.
    token_constants: list[KeyPath] = field(default_factory=list)
    parent_token_paths: list[KeyPath] = field(default_factory=list)
    order: list[FormField] = field(default_factory=list)
    cycles: list[list[str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.spec.name

    @cached_property
    def fingerprint(self) -> str:
        return hash_json(self.definition)

    @cached_property
    def parent_paths(self) -> list[KeyPath]:
        return list(
            dict.fromkeys(
                path for form_field in self.fields.values() for path in form_field.parent_paths
            )
        )

    @cached_property
    def subforms(self) -> dict[str, Form]:
        """All subforms by name, at any depth."""
        subforms: dict[str, Form] = {}
        for form_field in self.fields.values():
            if form_field.subform:
                direct_subform = (
                    {}
                    if form_field.subform.inline
                    else {form_field.subform.name: form_field.subform}
                )
                subforms |= direct_subform | form_field.subform.subforms
        return subforms

    def get_dependency_closure(self, names: list[str]) -> set[str]:
        needed, pending = set(), list(names)
        while pending:
            if (name := pending.pop()) not in needed and name in self.fields:
                needed.add(name)
                form_field = self.fields[name]
                pending += form_field.depends_on + form_field.validation_inputs
        return needed


def compile_form(
    spec: FormSpec, definition: JsonObject, subform: Callable[[str], Form], *, inline: bool = False
) -> Form:
    fields = [_compile_field(form_field, subform) for form_field in spec.fields] + [
        _compile_step(s, subform) for s in spec.wizard
    ]
    form = Form(
        spec, definition, {form_field.name: form_field for form_field in fields}, inline=inline
    )
    for form_field in form.fields.values():
        _link_field(form, form_field)
    _sort_fields(form)
    return form


def _compile_field(spec: FieldSpec, subform: Callable[[str], Form]) -> FormField:
    if spec.type == "table":
        columns = FormSpec(name=spec.name, type="subform", fields=spec.table_fields)
        return FormField(spec, compile_form(columns, {}, subform, inline=True))
    has_subform = spec.subform and spec.type in ("list", "yaml")
    return FormField(spec, subform(spec.subform) if has_subform else None)


def _compile_step(step: WizardStep, subform: Callable[[str], Form]) -> FormField:
    """Compile `step` as a field with one object that is edited through a subform."""
    spec = FieldSpec(name=step.name or step.subform, type="yaml", label=step.title)
    return FormField(spec, subform(step.subform), step)


def _link_field(form: Form, form_field: FormField) -> None:
    def partition_paths(paths: list[KeyPath]) -> list[str]:
        names = []
        for root, *rest in paths:
            if root in form.fields:
                names.append(root)
            elif root == PARENT or form.inline:
                form_field.parent_paths.append(tuple(rest if root == PARENT else (root, *rest)))
        return list(dict.fromkeys(names))

    def get_paths(reads: list[Reference]) -> list[KeyPath]:
        return [(read.root, *read.path) for read in reads]

    row_paths = form_field.subform.parent_paths if form_field.subform else []
    if () in row_paths:  # a bare $(__parent__)
        row_paths = row_paths + [(n,) for n, f in form.fields.items() if not f.subform]
    row_paths = [path for path in row_paths if path and path[0] != form_field.name]
    form_field.visibility_inputs = partition_paths(get_paths(form_field.visibility_references))
    form_field.value_inputs = partition_paths(get_paths(form_field.value_references) + row_paths)
    form_field.validation_inputs = partition_paths(get_paths(form_field.rule_references))
    tokens = get_paths([read for read in form_field.auth_secrets if isinstance(read, Reference)])
    for path in tokens + (form_field.subform.parent_token_paths if form_field.subform else []):
        _record_token_path(form, path)


def _record_token_path(form: Form, path: KeyPath, visited: tuple[str, ...] = ()) -> None:
    """Record `path` as a secret at its origin, which may be a parent form or an earlier step."""
    root, rest = path[0], path[1:]
    origin = form.fields.get(root)
    if origin and origin.subform and rest and not origin.has_rows:
        _record_token_path(origin.subform, rest)
    elif origin:
        origin.token_paths.append(rest)
        expression = origin.expression
        # A field that only forwards its inputs makes those inputs secrets too.
        if expression and expression.simple_terms and not expression.helper and root not in visited:
            for read in _get_references(expression):
                _record_token_path(form, (read.root, *read.path, *rest), (*visited, root))
    elif root == PARENT:
        form.parent_token_paths += [rest] if rest else []
    else:
        (form.parent_token_paths if form.inline else form.token_constants).append(path)


def _sort_fields(form: Form) -> None:
    for form_field in form.fields.values():
        # `isValid` also depends on the inputs of the other field's validation rules.
        validation_inputs = [
            name
            for entry, target in zip(
                form_field.spec.dependencies, form_field.conditions, strict=True
            )
            if entry.is_valid is not None and target.root in form.fields
            for name in form.fields[target.root].validation_inputs
            if name != form_field.name
        ]
        form_field.prerequisites = list(dict.fromkeys(form_field.depends_on + validation_inputs))
    field_indexes = {name: index for index, name in enumerate(form.fields)}
    while True:
        graph = {name: form_field.prerequisites for name, form_field in form.fields.items()}
        try:
            form.order = [form.fields[name] for name in TopologicalSorter(graph).static_order()]
            return
        except CycleError as error:
            # Break the cycle: its first field in form order drops one dependency.
            cycle = error.args[1][:-1]
            first = min(cycle, key=field_indexes.__getitem__)
            form.fields[first].prerequisites.remove(cycle[cycle.index(first) - 1])
            form.cycles.append(sorted(cycle, key=field_indexes.__getitem__))
