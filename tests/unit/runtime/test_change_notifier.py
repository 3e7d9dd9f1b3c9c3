from sidelane_contracts.broadcasts import CONNECTION_CREATED
from sidelane_contracts.nats_permissions import get_permissions
from sidelane_runtime.change_notifier import ChangeNotifier, wait_for_change


class FakeBus:
    def __init__(self):
        self._handlers = []

    async def subscribe_broadcast(self, topic, handler):
        self._handlers.append(handler)

    async def publish_broadcast(self, topic, message):
        for handler in self._handlers:
            await handler(message)


async def test_change_wakes_the_watchers_of_its_document_in_another_replica_once():
    bus = FakeBus()
    writer, reader = [await ChangeNotifier.start(bus, CONNECTION_CREATED) for _ in range(2)]
    with reader.watch_document("a") as first, reader.watch_document("b") as second:
        await writer.publish_change("a")
        assert [await wait_for_change(event, 0) for event in (first, second, first)] == [
            True,
            False,
            False,
        ]
    await writer.publish_change("a")
    assert not first.is_set()


def test_vault_may_announce_a_connection():
    assert CONNECTION_CREATED.name in get_permissions("vault").publish_allow
