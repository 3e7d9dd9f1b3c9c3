"""The only service with access to the encryption keys."""
