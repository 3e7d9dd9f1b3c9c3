"""Model Context Protocol validation, shared by the server side and the client side."""
