"""The services of a deployment."""

SERVICES = ("audit", "dispatch", "forms", "gateway", "mcp-proxy", "scheduler", "turns", "vault")
# In the colocated layout these share a process, which connects to NATS as the first.
COLOCATED_SERVICES = ("gateway", "dispatch", "mcp-proxy")
# Optional, and not in `SERVICES`: they have no NATS user and no database access.
MCP_RUNNER = "mcp-runner"
OPERATOR = "operator"
STANDALONE_SERVICES = (MCP_RUNNER, OPERATOR)


def get_package_name(service: str) -> str:
    """Return the package whose `service.serve` runs `service`."""
    return "sidelane_" + service.replace("-", "_")
