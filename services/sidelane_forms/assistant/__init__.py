"""The chat assistant: a model fills in a form, and only the user can launch it."""
