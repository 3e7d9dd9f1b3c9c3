"""jq filters over tool results. They run in worker processes, since jq cannot be interrupted."""
