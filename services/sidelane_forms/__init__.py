"""The form engine and its jobs."""
