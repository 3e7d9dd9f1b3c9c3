"""`/api_connectors`."""

from sidelane_core.errors import ErrorDetail
from sidelane_gateway.crud.collection import View
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.declarations.upstreams import UpstreamCollection
from sidelane_runtime.records import Record
from sidelane_validation.connector import ApiConnector


class ConnectorCollection(UpstreamCollection[ApiConnector]):
    def find_template_errors(
        self, context: CollectionContext, record: Record[ApiConnector]
    ) -> list[ErrorDetail]:
        return record.spec.find_template_errors()

    def find_warnings(self, context: CollectionContext, record: Record[ApiConnector]) -> list[str]:
        return super().find_warnings(context, record) + record.spec.find_warnings()

    async def get_computed_fields(
        self, context: CollectionContext, record: Record[ApiConnector]
    ) -> View:
        return {"warnings": self.find_warnings(context, record)}


CONNECTORS = ConnectorCollection(ApiConnector)
COLLECTIONS = [CONNECTORS]
