"""A fake issuer of end users' tokens, on loopback."""

from tests.harness.api import assert_created
from tests.harness.fakes.identity_provider import FakeIdentityProvider

AUDIENCE = "sidelane-tests"


class FakeIssuer(FakeIdentityProvider):
    def declare(self, api, **fields):
        """Create its entry in `api`'s `/issuers`, which binds `account_id` unless overridden."""
        defaults = {"name": "customers", "issuer": self.url, "audience": AUDIENCE}
        defaults["variables"] = {"account_id": "tenant.id"}
        return assert_created(api.post("/issuers", json=defaults | fields))

    def issue_user_token(self, subject="ada", account="acct-ada", **overrides):
        """`overrides` are claims, of which None removes one, or options of `issue_token`."""
        claims = {"aud": AUDIENCE, "sub": subject, "tenant": {"id": account}}
        return self.issue_token(claims, **overrides)
