import pytest

from tests.harness.approvals import ApprovalScenario


@pytest.fixture
def scenario(stack, api, upstream):
    return ApprovalScenario(stack, api, upstream)


@pytest.fixture
def caller_scenario(stack, api, upstream):
    return ApprovalScenario(stack, api, upstream, approver="caller", message="Refunds are final.")
