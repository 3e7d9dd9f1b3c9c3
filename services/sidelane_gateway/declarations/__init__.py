"""The declaration collections, with apply and export, OpenAPI import and publications."""
