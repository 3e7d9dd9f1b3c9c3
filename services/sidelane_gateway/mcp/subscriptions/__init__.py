"""List-change notifications and resource subscriptions of toolsets."""
