"""`/scripts`."""

from sidelane_contracts.composite_tools import CHECK_SCRIPT, ScriptSource
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.declarations.compositions import CompositionCollection
from sidelane_runtime.records import Record
from sidelane_validation.composite.script import Script


class ScriptCollection(CompositionCollection[Script]):
    async def validate_spec(
        self, context: CollectionContext, org: str, spec: Script, previous: Record[Script] | None
    ) -> None:
        await super().validate_spec(context, org, spec, previous)
        # The sandbox checks the source, because only it knows which Python it supports.
        source = ScriptSource(org=org, source=spec.source)
        await context.bus.request(CHECK_SCRIPT, source, timeout=30)


COLLECTIONS = [ScriptCollection(Script)]
