"""End users' OAuth grants: the authorization flow, storage, refresh and revocation."""
