"""End users' connections to their own accounts, and the pages that create them."""
