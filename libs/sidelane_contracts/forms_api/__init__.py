"""The contract of `/api/v2`: its operations, request bodies and responses."""
