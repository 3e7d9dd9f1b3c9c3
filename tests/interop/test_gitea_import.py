"""A real Gitea, imported from its own Swagger 2.0 document, and used by two customers."""

import base64
import re

import pytest

from tests.harness.api import assert_created, call_tool_ok

ISSUE_COUNT = 60
FILE_CONTENT = bytes(range(256)) * 16


@pytest.fixture
def import_report(api, gitea):
    body = {
        "document": gitea.fetch_document(),
        "base_url": gitea.api_url,
        "variables": {"owner": "owner"},
        "security": {"AuthorizationHeaderToken": {"name": "token", "prefix": "token "}},
    }
    return assert_created(api.post("/api_connectors/import", json=body, timeout=120))


def call_as_user(api, user, operation_id, **arguments):
    values = {"owner": user.name, "token": user.token}
    result = call_tool_ok(api, f"api__{operation_id}", arguments, values)
    assert not result["is_error"], result
    return result


def list_all_issues(api, user):
    issues, page = [], 1
    while page:
        result = call_as_user(api, user, "issueListIssues", repo="support", page=page, limit=25)
        issues += result["structured_content"]
        next_link = re.search(
            r'[?&]page=(\d+)[^>]*>; rel="next"', result["response_headers"]["Link"]
        )
        page = next_link and int(next_link[1])
    return issues


def test_every_operation_imports_and_a_second_import_changes_nothing(api, gitea, import_report):
    assert (len(import_report["imported"]), import_report["skipped"]) == (467, [])
    body = {"document": gitea.fetch_document()}
    report = api.post("/api_connectors/import", json=body, timeout=120).json()
    assert [entry["action"] for entry in report["imported"]] == ["unchanged"] * 467


def test_two_customers_create_upload_and_page_with_their_own_tokens(api, gitea, import_report):
    users = gitea.create_user("acme"), gitea.create_user("globex")
    for user in users:
        call_as_user(api, user, "createCurrentUserRepo", name="support", private=True)
        for number in range(ISSUE_COUNT):
            call_as_user(
                api, user, "issueCreateIssue", repo="support", title=f"{user.name} {number}"
            )
        file = {"filename": "trace.zip", "base64": base64.b64encode(FILE_CONTENT).decode()}
        attachment = call_as_user(
            api, user, "issueCreateIssueAttachment", repo="support", index=1, attachment=file
        )["structured_content"]
        assert attachment["name"] == "trace.zip"
        assert user.client.get(attachment["browser_download_url"]).content == FILE_CONTENT

    for user in users:
        issues = list_all_issues(api, user)
        expected_titles = [f"{user.name} {number}" for number in range(ISSUE_COUNT)]
        assert sorted(issue["title"] for issue in issues) == sorted(expected_titles)
        assert {issue["user"]["login"] for issue in issues} == {user.name}

    values = {"owner": users[0].name, "token": users[1].token}
    assert call_tool_ok(api, "api__issueListIssues", {"repo": "support"}, values)["is_error"]
