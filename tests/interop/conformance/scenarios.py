"""Every server scenario of the suite, and the reasons for those that do not pass."""

from tests.harness.mcp_sdk import LEGACY, MODERN


def _add_prefix(prefix, suffixes):
    return [f"{prefix}-{suffix}" for suffix in suffixes.split()]


_COMMON_SCENARIOS = [
    "tools-list",
    *_add_prefix("tools-call", "simple-text image audio embedded-resource mixed-content error"),
    "tools-call-with-progress",
    *_add_prefix("resources", "list read-text read-binary templates-read"),
    "prompts-list",
    *_add_prefix("prompts-get", "simple with-args embedded-resource with-image"),
    "completion-complete",
    "json-schema-2020-12",
    "dns-rebinding-protection",
    "server-sse-multiple-streams",
]
SCENARIOS = {
    LEGACY: [
        *_COMMON_SCENARIOS,
        "server-initialize",
        "ping",
        "tools-call-elicitation",
        *_add_prefix("elicitation", "sep1034-defaults sep1330-enums"),
        *_add_prefix("resources", "subscribe unsubscribe"),
    ],
    MODERN: [
        *_COMMON_SCENARIOS,
        "server-stateless",
        "caching",
        "sep-2164-resource-not-found",
        *_add_prefix("http", "header-validation custom-header-server-validation"),
        *_add_prefix(
            "input-required-result",
            "basic-elicitation request-state multi-round missing-input-response non-tool-request "
            "result-type unsupported-methods tampered-state ignore-extra-params validate-input",
        ),
        *_add_prefix(
            "tasks",
            "lifecycle capability-negotiation wire-fields request-state-removal request-headers "
            "dispatch-and-envelope status-notifications required-task-error mrtr-input "
            "mrtr-composition",
        ),
        *_add_prefix("sep-2640-skills", "directory enumeration manifest"),
    ],
}

EXCLUDED_SCENARIOS = {
    "tools-call-sampling": "Sampling is deprecated.",
    "input-required-result-basic-sampling": "Sampling is deprecated.",
    "input-required-result-capability-check": "It requires a sampling request.",
    "input-required-result-multiple-input-requests": "It requires sampling and roots requests.",
    "input-required-result-basic-list-roots": "Roots are deprecated.",
    "logging-set-level": "Logging is deprecated.",
    "tools-call-with-logging": "Logging is deprecated.",
    "server-session-lifecycle": "Session ids are not tracked, so a terminated one stays valid.",
    "server-sse-polling": "Resuming a stream requires a session with stored events.",
}

# The suite skips every check of these scenarios.
SKIPPED_SCENARIOS = {
    "tasks-status-notifications": "The suite skips it for every server.",
}
