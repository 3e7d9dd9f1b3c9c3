"""The `sidelane` command and the local stack."""
