"""The characters that a model reads to find the open issues with one label among 200 in Gitea.

The calls are scripted, not chosen by a model. Each definition and result is counted once.
"""

import json

from tests.benchmarks.report import format_table
from tests.harness.gitea import start_gitea
from tests.harness.mcp_calls import call_toolset_tool, create_record, list_toolset_tools

ISSUE_COUNT = 200
LABELS = "bug", "docs", "feature", "question", "security"
REPOSITORY = {"owner": "ada", "repo": "shop"}
QUERY = {"query": "list a repository's issues"}
LIST_ISSUES = "api__issueListIssues"
FILTER = "map({number, title, state, labels: [.labels[].name]})"
CODE = """
found, page = [], 1
while issues := await call_tool("%s", {**%r, "page": page}):
    found += [{"number": i["number"], "title": i["title"]} for i in issues]
    page += 1
found
"""


def _create_issues(user):
    """Create the issues, of which a quarter are closed. Return the open bugs' numbers."""
    path = "/repos/{owner}/{repo}".format(**REPOSITORY)

    def post_json(url, **body):
        return user.client.post(url, json=body).raise_for_status().json()

    post_json("/user/repos", name=REPOSITORY["repo"])
    label_ids = [post_json(f"{path}/labels", name=name, color="#aa0000")["id"] for name in LABELS]
    open_bugs = []
    for index in range(ISSUE_COUNT):
        label_index, is_closed = index % len(LABELS), index % 4 == 3
        issue = post_json(
            f"{path}/issues",
            title=f"Checkout fails for order type {index}",
            body="Steps to reproduce, the expected result and the actual one. " * 3,
            labels=[label_ids[label_index]],
            closed=is_closed,
        )
        if label_index == 0 and not is_closed:
            open_bugs.append(issue["number"])
    return open_bugs


class _Session:
    """An MCP client that counts the characters of definitions and of results."""

    def __init__(self, api, token, toolset):
        self._api, self._variables, self._toolset = api, {"gitea_token": token}, toolset
        definitions = list(list_toolset_tools(api, toolset=toolset).values())
        self.definition_chars = len(json.dumps(definitions, separators=(",", ":")))
        self.result_chars = 0

    def call_tool(self, name, arguments):
        response = call_toolset_tool(
            self._api, name, arguments, self._variables, toolset=self._toolset
        )
        result = response["result"]
        assert not result["isError"], result
        text = "\n".join(block["text"] for block in result["content"])
        self.result_chars += len(text)
        return result["structuredContent"], 'rel="next"' in text

    def search_tools(self):
        found, _ = self.call_tool("core__search_tools", QUERY)
        assert LIST_ISSUES in [tool["name"] for tool in found["tools"]]

    def list_issues(self, arguments, *, is_routed):
        issues, page, has_next = [], 0, True
        while has_next:
            page += 1
            request = LIST_ISSUES, arguments | {"page": page}
            if is_routed:
                request = "core__call_tool", {"tool": request[0], "arguments": request[1]}
            items, has_next = self.call_tool(*request)
            issues += items
        return issues


def _find_plain(session, arguments):
    return session.list_issues(arguments, is_routed=False)


def _find_with_router(session, arguments):
    session.search_tools()
    return session.list_issues(arguments, is_routed=True)


def _find_with_code(session, arguments):
    session.search_tools()
    return session.call_tool("core__run_code", {"code": CODE % (LIST_ISSUES, arguments)})[0]


def run(bench):
    gitea, api = bench.cleanup.enter_context(start_gitea()), bench.start_sidelane().api
    user = gitea.create_user(REPOSITORY["owner"])
    expected_numbers = _create_issues(user)
    security = {"AuthorizationHeaderToken": {"name": "gitea_token", "prefix": "token "}}
    request = {"document": gitea.fetch_document(), "base_url": gitea.api_url, "security": security}
    api.post("/api_connectors/import", json=request, timeout=120).raise_for_status()
    # Gitea selects by label and state, which is the cheapest way for the plain toolset.
    arguments = REPOSITORY | {"state": "open", "labels": LABELS[0]}
    rows, totals = [], []
    for index, (title, options, result_filter, find_issues) in enumerate(
        [
            ("Every tool listed", {}, None, _find_plain),
            ("`router` and `result_filter`", {"router": True}, FILTER, _find_with_router),
            ("`code_mode`", {"code_mode": True}, None, _find_with_code),
        ]
    ):
        connector_path = f"/api_connectors/{LIST_ISSUES.removeprefix('api__')}"
        api.patch(connector_path, json={"result_filter": result_filter}).raise_for_status()
        create_record(api, "toolsets", name=f"t{index}", tools=["api__*"], **options)
        session = _Session(api, user.token, f"t{index}")
        issues = find_issues(session, arguments)
        assert sorted(issue["number"] for issue in issues) == expected_numbers
        totals.append(session.definition_chars + session.result_chars)
        counts = session.definition_chars, session.result_chars, totals[-1]
        rows.append([title, *(f"{count:,}" for count in counts), f"{totals[-1] / totals[0]:.1%}"])
    table = format_table(["Toolset", "Definitions", "Results", "Total", "Share"], rows)
    yield f"### Characters read to find {len(expected_numbers)} issues\n\n{table}"
