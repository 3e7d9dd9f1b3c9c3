"""Selects the operations of a document by the globs of `operations`."""

from collections.abc import Sequence

from sidelane_gateway.declarations.openapi_import.document import OpenApiOperation
from sidelane_validation.identity import compile_globs


class OperationSelector:
    def __init__(self, globs: Sequence[str]) -> None:
        # A list of thousands of exact names needs no regular expressions.
        self._exact_names = set(globs)
        self._matchers = {
            glob: compile_globs((glob,)) for glob in globs if not set(glob).isdisjoint("*?[")
        }
        self._matches_any = compile_globs(tuple(self._matchers))

    def find_glob(self, operation: OpenApiOperation) -> str | None:
        """Return a glob that selects `operation`, or None."""
        names = operation.id, operation.label
        for name in filter(self._matches_any, names):
            return next(glob for glob, matches in self._matchers.items() if matches(name))
        return next((name for name in names if name and name in self._exact_names), None)
