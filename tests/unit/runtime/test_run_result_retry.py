"""A transient database error while a large result is written must not discard the result."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest
from pymongo.errors import DuplicateKeyError, NetworkTimeout, OperationFailure

from sidelane_runs import RunContext, RunOwner
from sidelane_runs.admission import build_run_document
from sidelane_runs.chunk_store import RunValueStore
from sidelane_runtime.encryption.cipher import Encryptor

RESULT = b'"%b"' % (b"x" * 5 * 1024 * 1024)


class FailingCollection:
    """Raises `error` on the first insert. Like the driver, it adds `_id` to the document."""

    def __init__(self, error, is_stored_before_error):
        self.documents = {}
        self.error = error
        self.is_stored_before_error = is_stored_before_error
        self.delete_many, self.update_many = AsyncMock(), AsyncMock()

    async def insert_one(self, document):
        document_id = document.setdefault("_id", object())
        if document_id in self.documents:
            raise DuplicateKeyError("duplicate _id")
        error, self.error = self.error, None
        if error is None or self.is_stored_before_error:
            self.documents[document_id] = document
        if error:
            raise error


def create_context(collection):
    cipher = SimpleNamespace(get_encryptor=AsyncMock(return_value=Encryptor("org")))
    parts = RunValueStore(SimpleNamespace(collection=lambda *_: collection), cipher)
    runs = SimpleNamespace(value_store=parts, repository=AsyncMock(), publish_run_ended=AsyncMock())
    unset = dict.fromkeys(("parent", "target", "schedule", "concurrency_key"))
    document = build_run_document("run_1", "tool_call", RunOwner("org", "key"), **unset)
    return RunContext(runs, document | {"attempts": 1, "lease": "lease", "input": "{}"})


@pytest.mark.parametrize("is_stored_before_error", [False, True])
def test_result_is_stored_once_after_a_timeout(is_stored_before_error):
    collection = FailingCollection(NetworkTimeout("timed out"), is_stored_before_error)
    context = create_context(collection)

    asyncio.run(context.finish_run(RESULT, None))

    chunks = list(collection.documents.values())
    assert b"".join(chunk["data"] for chunk in chunks) == RESULT
    _, changes = context.runs.repository.finish_run.await_args.args
    assert (changes["status"], changes["result"]) == ("completed", [chunks[0]["whole"]])


def test_permanent_error_is_not_retried():
    context = create_context(FailingCollection(OperationFailure("unauthorized", 13), False))

    with pytest.raises(OperationFailure):
        asyncio.run(context.finish_run(RESULT, None))

    context.runs.repository.finish_run.assert_not_awaited()
