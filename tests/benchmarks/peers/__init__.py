"""The products that Sidelane is measured against, installed on demand in the cache."""
