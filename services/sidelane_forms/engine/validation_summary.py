"""The missing, invalid and waiting fields that prevent the launch of a resolved form."""

from dataclasses import dataclass, field

from sidelane_forms.engine.state import FieldState, Scope
from sidelane_forms.js_values import JsonObject


@dataclass
class ValidationSummary:
    missing: list[str] = field(default_factory=list)
    invalid: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    validation_errors: JsonObject = field(default_factory=dict)
    row_errors: JsonObject = field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        return not (self.missing or self.invalid or self.waiting)

    def to_details(self) -> JsonObject:
        return {
            "missing": self.missing,
            "invalid": self.invalid,
            "waiting": self.waiting,
            "validationErrors": self.validation_errors,
            "rowErrors": self.row_errors,
        }


def summarize_validation(scope: Scope) -> ValidationSummary:
    summary = ValidationSummary()
    for name, state in scope.states.items():
        if state.status == "waiting":
            summary.waiting.append(name)
        elif state.needs_input and not state.value_errors:
            summary.missing.append(name)
        else:
            if state.violations:
                summary.validation_errors[name] = [
                    violation._asdict() for violation in state.violations
                ]
            if state.rows and (errors := _collect_row_errors(state)):
                summary.row_errors[name] = errors
            if state.violations or name in summary.row_errors:
                summary.invalid.append(name)
    return summary


def _collect_row_errors(state: FieldState) -> list[JsonObject]:
    return [
        {"index": index if state.field.has_rows else None}
        | {key: detail for key, detail in summary.to_details().items() if detail}
        for index, row in enumerate(state.rows or [])
        if not (summary := summarize_validation(row)).is_complete
    ]
