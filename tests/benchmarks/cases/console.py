"""How long the console's lists and filters take with 2,000 tools and 1,000,000 audit rows."""

import hashlib
import itertools
import statistics
from datetime import UTC, datetime, timedelta

from pymongo import MongoClient

from sidelane_audit.audit_log import build_audit_documents
from sidelane_audit.usage import build_usage_updates, count_usage
from sidelane_cli.errors import CommandError
from tests.benchmarks.report import format_table
from tests.harness.api import build_orders_connector
from tests.harness.chromium import CHROMIUM, open_chromium, sign_in

TOOLS, ROWS, BATCH_ROW_COUNT, HOURS = 2000, 1_000_000, 10, 24
END_USERS, END_USER_TOOLS, KEYS = 1000, 5, 3

# Times a navigation, or else a search, until the new content is laid out and painted.
TIMING_SCRIPT = """async ([route, searchTerm]) => {
  const main = document.querySelector("main");
  const waitForPaint = async (node) => {
    await new Promise((done) => new MutationObserver(done).observe(node, {childList: true}));
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  };
  const { navigateTo } = await import("/console/lib/router.js");
  let began = performance.now();
  navigateTo(route);
  await waitForPaint(main);
  if (searchTerm) {
    const searchBox = main.querySelector(".search-box");
    const list = main.querySelector(".table").parentNode;
    began = performance.now();
    Object.assign(searchBox, {value: searchTerm}).dispatchEvent(new Event("input"));
    await waitForPaint(list);
  }
  const milliseconds = performance.now() - began;
  // The overview's table follows its chart, and must not delay the next measurement.
  while (main.textContent.includes("Counting…")) await new Promise((done) => setTimeout(done, 10));
  return milliseconds;
}"""


def run(bench):
    if CHROMIUM is None:
        raise CommandError("The case `console` needs Chromium on PATH.")
    up = bench.start_sidelane()
    _declare_tools(up)
    start = datetime.now(UTC) - timedelta(hours=HOURS)
    with MongoClient(up.env["SIDELANE_MONGO_URL"]) as client, open_chromium() as browser:
        database = client.get_default_database("sidelane")
        _seed_audit(database, start)
        page = sign_in(browser.new_page(), up.api)
        routes = page.locator("nav a").evaluate_all("(links) => links.map((link) => link.hash)")
        cases = [(route, "") for route in [*routes, *_list_filtered_routes(start)]]
        cases += [(route, "t1999") for route in ("#/tools", "#/api_connectors")]
        rows, times = zip(
            *(_measure_case(page, database, case, bench.rounds) for case in cases), strict=True
        )
    bench.record_figure(
        f"The slowest list, filter or search, with {TOOLS:,} tools and {ROWS:,} audit entries",
        f"{max(map(statistics.median, times)):.0f} ms; at most {max(map(max, times)):.0f} ms",
    )
    busiest_ms = _time_busiest_tools(up, start - timedelta(days=6), bench.rounds)
    bench.record_figure("The query of the overview's busiest tools", f"{busiest_ms:,.0f} ms")
    title = f"The console in Chromium, with {TOOLS:,} tools and {ROWS:,} audit rows"
    table = format_table(["Page", "Median", "Slowest", "Keys", "Documents"], rows)
    note = (
        "The overview is timed to its chart. Its table of tools follows. Keys and documents are "
        "those that MongoDB examined in the audit log and usage."
    )
    yield f"{title}\n\n{table}\n\n{note}"


def _time_busiest_tools(up, since, rounds):
    query = {"since": since.isoformat(), "by": "tool", "order": "calls", "limit": 10}
    responses = (up.api.get("/usage", params=query).raise_for_status() for _ in range(rounds))
    return 1000 * statistics.median(response.elapsed.total_seconds() for response in responses)


def _list_filtered_routes(start):
    early_time = f"{start + timedelta(hours=1):%Y-%m-%dT%H:%M:%SZ}"
    end_user = f"end_user={_get_end_user(7)}"
    event_filters = [
        *(f"tool={tool}" for tool in ("api__t7", "t7", "api__*", "t1*", "t19*", "api__none")),
        *(f"outcome={outcome}" for outcome in ("error", "refused", "cancelled")),
        "tool=t7&outcome=error",
        "tool=api__*&outcome=cancelled",
        "key=key_1",
        "key=key_1&outcome=error",
        end_user,
        f"{end_user}&key=key_1&outcome=ok",
        f"trace_id={_get_trace_id(7)[:8]}",
        f"until={early_time}",
        f"since={early_time}&outcome=error",
    ]
    return [
        *(f"#/{page}?{query}" for page in ("traces", "audit") for query in event_filters),
        "#/audit?type=declaration.changed&key=key_1",
        f"#/traces/{_get_trace_id(7)}",
        *(f"#/{page}?range=month" for page in ("overview", "usage")),
        f"#/usage?{end_user}",
        "#/runs?status=failed",
        "#/playground?tool=api__t7",
        "#/toolsets/all",
    ]


def _measure_case(page, database, case, rounds):
    """Return the row of `case` and its times. The first load is profiled, and is not timed."""
    database.command("profile", 2)
    page.evaluate(TIMING_SCRIPT, case)
    database.command("profile", 0)
    namespaces = [f"{database.name}.{name}" for name in ("audit", "usage")]
    operations = list(database["system.profile"].find({"ns": {"$in": namespaces}}))
    database["system.profile"].drop()
    times = [page.evaluate(TIMING_SCRIPT, case) for _ in range(rounds)]
    route, search_term = case
    assert "cannot be shown" not in page.inner_text("main"), route
    row = [
        f"`{route}`" + (f", search for `{search_term}`" if search_term else ""),
        *(f"{aggregate(times):.0f} ms" for aggregate in (statistics.median, max)),
        *(
            f"{sum(operation.get(name, 0) for operation in operations):,}"
            for name in ("keysExamined", "docsExamined")
        ),
    ]
    return row, times


def _declare_tools(up):
    for first_index in range(0, TOOLS, 500):
        bodies = [
            build_orders_connector("https://api.example.com", name=f"t{first_index + n}")
            for n in range(500)
        ]
        declarations = [{"collection": "api_connectors", "body": body} for body in bodies]
        up.api.post("/apply", json={"declarations": declarations}).raise_for_status()
    up.post_record("/toolsets", {"name": "all", "tools": ["api__*"]})


def _seed_audit(database, start):
    """Insert audit documents directly into MongoDB. Every tool is called in every hour."""
    # Rebuilding the indexes afterwards is much faster than maintaining them during inserts.
    indexes_by_collection = {}
    for name in "audit", "usage":
        indexes = database[name].list_indexes()
        indexes_by_collection[name] = [index for index in indexes if index["name"] != "_id_"]
        database[name].drop_indexes()
    insert_audit_entries(database, "default", ROWS, start)
    for name, indexes in indexes_by_collection.items():
        database.command("createIndexes", name, indexes=indexes)


def insert_audit_entries(database, org, row_count, start):
    """Insert `row_count` entries and their usage, spread from `start` until now."""
    counts, interval = [], (datetime.now(UTC) - start) / row_count
    for numbers in itertools.batched(range(row_count), 10_000, strict=False):
        events = [_build_event(org, number, start + interval * number) for number in numbers]
        batches = (
            events[offset : offset + BATCH_ROW_COUNT]
            for offset in range(0, len(events), BATCH_ROW_COUNT)
        )
        database.audit.insert_many(
            document for batch in batches for document, _ in build_audit_documents(batch)
        )
        counts.append(count_usage(events))
    database.usage.bulk_write(build_usage_updates(counts), ordered=False)


def _get_trace_id(number):
    return hashlib.blake2s(b"%d" % number, digest_size=16).hexdigest()


def _get_end_user(number):
    return f"eu_{number:032x}"


def _build_event(org, number, time):
    """Each end user has one key, and calls `END_USER_TOOLS` tools."""
    end_user = number % END_USERS
    tool = (end_user * END_USER_TOOLS + number // END_USERS % END_USER_TOOLS) % TOOLS
    outcome = "refused" if number % 1009 == 0 else "ok" if number % 97 else "error"
    data = {"key": f"key_{end_user % KEYS}", "end_user": _get_end_user(end_user)}
    data |= {"tool": f"api__t{tool}", "entrance": "rest", "outcome": outcome, "duration_ms": 5.0}
    return {
        "id": f"{number:016x}",
        "org": org,
        "type": "sidelane.tool.refused" if outcome == "refused" else "sidelane.tool.called",
        "time": time.isoformat(timespec="microseconds")[:-6] + "Z",
        "traceparent": f"00-{_get_trace_id(number)}-{number:016x}-01",
        "data": data | {"tool_variables": ["account_id", "customer_token"]},
    }
