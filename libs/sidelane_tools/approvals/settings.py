from pydantic import Field, PositiveInt

from sidelane_runtime.settings import EnvironmentSettings


class ApprovalSettings(EnvironmentSettings):
    approval_ttl_seconds: float = Field(
        86_400,
        gt=0,
        le=7 * 86_400,
        description="How long a held call waits for a decision, and then for its repetition.",
    )
    max_pending_approvals: PositiveInt = Field(
        500, description="Pending approvals of one key and end user. More get 429."
    )
    max_pending_approvals_per_organization: PositiveInt = Field(
        50_000, description="Pending approvals of one organisation. More get 429."
    )
