"""The same call with one tool and key stored, and with 10,000 of each."""

from dataclasses import replace

from pymongo import MongoClient

from sidelane_runtime.records import Record
from sidelane_validation.connector import ApiConnector
from sidelane_validation.identity import Key
from tests.benchmarks import orders, toolset
from tests.harness import wait_until

COUNT = 10_000


def run(bench):
    upstream, small_deployment, large_deployment = (
        bench.start_upstream(orders.handle_request),
        bench.start_sidelane(),
        bench.start_sidelane(),
    )
    seed_tools(large_deployment, orders.build_connector(upstream.url), COUNT)
    targets = [
        replace(toolset.create_orders_target(sidelane, upstream), name=name)
        for name, sidelane in {
            "One of each": small_deployment,
            f"{COUNT:,} of each": large_deployment,
        }.items()
    ]
    yield bench.compare_targets("Tools and keys stored", targets)


def seed_tools(sidelane, connector, count, name_prefix="t"):
    """Insert `count` tools and keys into MongoDB, which is much faster than the API."""
    records, template = [], ApiConnector.model_validate(connector)
    for number in range(count):
        tool = template.model_copy(update={"name": f"{name_prefix}{number}"})
        key = Record.from_spec("default", Key()).copy_with(lookup=f"{name_prefix}{number:063}")
        records += Record.from_spec("default", tool), key
    with MongoClient(sidelane.env["SIDELANE_MONGO_URL"]) as client:
        database = client.get_default_database("sidelane")
        revision = database.revision.find_one()["revision"] + 1
        database.records.insert_many([record.to_document(revision) for record in records])
        database.revision.update_one({}, {"$set": {"revision": revision}})
    wait_until(lambda: sidelane.api.get(f"/tools/api__{name_prefix}{count - 1}").is_success)
