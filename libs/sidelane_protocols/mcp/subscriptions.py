"""Method names and filter fields of MCP subscriptions."""

LISTEN = "subscriptions/listen"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
SUBSCRIBE = "resources/subscribe"
UNSUBSCRIBE = "resources/unsubscribe"
RESOURCE_UPDATED = "notifications/resources/updated"
SUBSCRIPTION_ID_KEY = "io.modelcontextprotocol/subscriptionId"

TOOLS_FIELD = "toolsListChanged"
URIS_FIELD = "resourceSubscriptions"
CAPABILITY_BY_FIELD = {
    TOOLS_FIELD: "tools",
    "promptsListChanged": "prompts",
    "resourcesListChanged": "resources",
}
NOTIFICATION_BY_FIELD = {
    field: f"notifications/{capability}/list_changed"
    for field, capability in CAPABILITY_BY_FIELD.items()
}

MAX_URI_CHARS = 2048
