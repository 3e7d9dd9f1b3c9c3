import pytest

from sidelane_tools.tool import Tool
from sidelane_tools.tool_search import rank_tools
from sidelane_validation.parameters import Parameters

DESCRIPTIONS = {
    "mcp__crm__listInvoices": "All invoices of a customer.",
    "mcp__crm__get_customer": "One customer, with the total of their invoices.",
    "mcp__crm__delete_customer": "Removes a customer.",
    "api__weer": "Het weer in België.",
}
TOOLS = {
    name: Tool(name, "api", about, Parameters({}), None, None, 1)
    for name, about in DESCRIPTIONS.items()
}


@pytest.mark.parametrize(
    ("query", "first", "count"),
    [
        ("invoice", "mcp__crm__listInvoices", 2),
        ("remove customers", "mcp__crm__delete_customer", 3),
        ("mcp__crm__get_customer", "mcp__crm__get_customer", 3),
        ("BELGIË", "api__weer", 1),
        (" * ", "mcp__crm__listInvoices", 4),
    ],
)
def test_the_best_match_comes_first(query, first, count):
    matches = rank_tools(TOOLS, query)
    assert (matches[0], len(matches)) == (first, count)
