"""Without this file, pytest keeps a fixture with package scope until the session ends."""
