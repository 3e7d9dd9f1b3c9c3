"""The turns service: the model and tool loop, and the APIs and agents built on it."""
