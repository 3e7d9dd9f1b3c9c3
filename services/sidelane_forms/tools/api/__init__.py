"""The operations that only `/api/v2` and `/chat/launch` expose."""
