"""Encryption at rest of conversations, runs and jobs, with a data key for each organisation."""
