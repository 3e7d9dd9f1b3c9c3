"""`sidelane up --demo`: a sample API, and demo steps that run against the stack."""
