"""Model providers: one adapter for each API, and the client that uses them."""
