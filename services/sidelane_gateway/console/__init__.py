"""The console: static files that call the API, with no build step."""
