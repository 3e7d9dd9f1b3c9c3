"""The base class of messages that are also stored in MongoDB."""

from pydantic import ConfigDict

from sidelane_contracts.base import Message


class StoredMessage(Message):
    """Every field needs an `alias`. That is its stored name, and must not change."""

    model_config = ConfigDict(serialize_by_alias=True)
