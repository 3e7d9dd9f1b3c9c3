"""Signing in: sessions for browsers, and the OpenID Connect provider."""
