"""Reads of the API that the invariant checks share."""

from tests.harness import wait_until

_POLL_TIMEOUT_SECONDS = 90


def list_all_pages(api, path, **filters):
    records, page = [], {"limit": 1000}
    while True:
        response = api.get(path, params=filters | page)
        assert response.status_code == 200, response.text
        records += response.json()["data"]
        page["cursor"] = response.json()["next_cursor"]
        if not page["cursor"]:
            return records


def poll_until_final(read, is_final):
    """Poll `read` until `is_final` accepts its result or the timeout; return the last result."""
    results = []
    try:
        wait_until(
            lambda: results.append(read()) or is_final(results[-1]),
            _POLL_TIMEOUT_SECONDS,
            interval=1,
        )
    except AssertionError:
        if not results:
            raise
    return results[-1]


def get_run_outcome(run):
    if not run["ended_at"]:
        return "open"
    return run["error"]["code"] if run["error"] else run["status"]
