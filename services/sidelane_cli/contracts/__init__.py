"""The files that are generated from the code: `proto/` and the page of settings."""
