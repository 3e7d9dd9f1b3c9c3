"""The single entry point for resolving a form: for the browser, MCP tools and every launch."""

import asyncio
from dataclasses import dataclass

from sidelane_forms.definitions.form import Form
from sidelane_forms.definitions.roles import User
from sidelane_forms.engine.resolution import Resolution
from sidelane_forms.engine.resolver import resolve_scope
from sidelane_forms.engine.state import ResolutionContext, Scope, UploadFinder
from sidelane_forms.errors import FormError, check_nesting_depth
from sidelane_forms.expressions.evaluator import Evaluator
from sidelane_forms.expressions.lookup_protocol import Lookups
from sidelane_forms.expressions.placeholders import PARENT
from sidelane_forms.expressions.sandbox import Sandbox
from sidelane_forms.js_values import JsonObject


@dataclass
class Engine:
    sandbox: Sandbox
    lookups: Lookups
    timeout_seconds: float = 55

    async def resolve_form(
        self,
        form: Form,
        user: User,
        values: JsonObject,
        *,
        field: str | None = None,
        subform: str | None = None,
        parent: JsonObject | None = None,
        uploads: UploadFinder | None = None,
        clock_ms: int | None = None,
    ) -> Resolution:
        """Resolve `form` for `user`. For a wizard, `values` has one object per step.

        Without `uploads`, a non-empty file field is invalid. Expressions read `clock_ms` as the
        current time.
        """
        check_nesting_depth(values, parent)
        target = _find_subform(form, subform) if subform else form
        if field is not None and field not in target.fields:
            raise FormError("invalid_request", f"The form '{target.name}' has no field '{field}'.")
        field_names = None if field is None else target.get_dependency_closure([field])
        async with self.sandbox.open_session(f"{user.type}/{user.username}") as session:
            context = ResolutionContext(
                Evaluator(session, self.lookups, clock_ms), form, user.to_record(), uploads
            )
            try:
                async with asyncio.timeout(self.timeout_seconds):
                    return Resolution(
                        await _resolve_with_parents(
                            context, form, target, values, parent or {}, field_names
                        )
                    )
            except TimeoutError:
                message = f"Resolving the form took more than {self.timeout_seconds:g} s."
                raise FormError("internal_error", message) from None
            except ExceptionGroup as group:
                raise _get_first_exception(group) from None
            finally:
                await context.evaluator.close()


def _get_first_exception(error: Exception) -> Exception:
    return _get_first_exception(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


def _find_subform(form: Form, name: str) -> Form:
    # A table or wizard step is identified by its field's name, which may be in a subform.
    fields = (candidate.fields.get(name) for candidate in (form, *form.subforms.values()))
    subform = form.subforms.get(name) or next((f.subform for f in fields if f and f.subform), None)
    if subform is None:
        raise FormError("not_found", f"The form '{form.name}' has no subform '{name}'.")
    return subform


async def _resolve_with_parents(
    context: ResolutionContext,
    root: Form,
    target: Form,
    values: JsonObject,
    parent: JsonObject,
    field_names: set[str] | None,
) -> Scope:
    """Resolve `target` and the parent fields it reads, so no computed value can be forged."""
    scope = Scope(target, context, values)
    if target is not root:
        owner = next(
            form
            for form in (root, *root.subforms.values())
            if any(form_field.subform is target for form_field in form.fields.values())
        )
        paths = target.parent_paths
        referenced_names = list(owner.fields) if () in paths else [path[0] for path in paths]
        grandparent_values = parent.get(PARENT)
        scope.parent = await _resolve_with_parents(
            context,
            root,
            owner,
            parent,
            grandparent_values if isinstance(grandparent_values, dict) else {},
            owner.get_dependency_closure(referenced_names),
        )
    await resolve_scope(scope, field_names)
    return scope
