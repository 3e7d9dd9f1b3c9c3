"""Runs a form's `database~collection~filter` query."""

from collections.abc import Mapping
from functools import lru_cache

from bson import json_util
from bson.errors import BSONError
from pymongo import AsyncMongoClient
from pymongo.errors import OperationFailure, PyMongoError

from sidelane_forms.errors import EvaluationError
from sidelane_forms.expressions.lookup_protocol import LOOKUP_TIMEOUT_SECONDS, Credential
from sidelane_forms.js_values import JsonObject, JsonValue
from sidelane_forms.lookups.query_binding import bind_mongo
from sidelane_forms.lookups.row_conversion import CONNECT_TIMEOUT_SECONDS, MAX_ROWS, convert_records


async def run_mongo(
    credential: Credential, text: str, values: Mapping[str, JsonValue]
) -> list[JsonObject]:
    database, collection, filter_json = bind_mongo(text, values)
    try:
        query_filter = json_util.loads(filter_json)
    except ValueError, TypeError, BSONError:
        query_filter = None
    if not isinstance(query_filter, dict):
        raise EvaluationError("the query's filter is not a JSON object")
    try:
        cursor = _get_client(credential)[database][collection].find(
            query_filter, limit=MAX_ROWS + 1, max_time_ms=LOOKUP_TIMEOUT_SECONDS * 1000
        )
        return convert_records(list(await cursor.to_list()))
    except OperationFailure as error:
        cause = (error.details or {}).get("codeName", error.code)
        raise EvaluationError(f"the query failed ({cause})") from None
    except PyMongoError:
        raise EvaluationError(credential.describe_connection_failure("is unreachable")) from None
    except BSONError, OverflowError, ValueError:
        raise EvaluationError("the query cannot be sent") from None


@lru_cache(maxsize=32)
def _get_client(credential: Credential) -> AsyncMongoClient[JsonObject]:
    return AsyncMongoClient(
        credential.host,
        credential.port,
        username=credential.user or None,
        password=credential.password if credential.user else None,
        authSource=credential.db_name or "admin",
        tls=credential.secure,
        maxIdleTimeMS=600_000,
        tz_aware=True,
        directConnection=True,
        # `timeoutMS` would override `serverSelectionTimeoutMS`.
        socketTimeoutMS=LOOKUP_TIMEOUT_SECONDS * 1000,
        serverSelectionTimeoutMS=CONNECT_TIMEOUT_SECONDS * 1000,
    )
