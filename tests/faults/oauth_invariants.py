"""The invariants of stored grants: a refresh token is redeemed once, and no grant is lost."""

from tests.faults.oauth_load import get_account
from tests.faults.reads import poll_until_final

# A grant may be lost only if a vault was killed within this time of the token's rotation.
_WINDOW_SECONDS = 0.5


def check_grants(load, kills, invariant_report):
    """Add the violations to `invariant_report`. Return the accounts that a kill disconnected."""
    server, violations = load.oauth.server, invariant_report.violations
    # Also makes a vault take over each refresh that another has abandoned.
    usable_accounts = _poll_usable_accounts(load)
    vault_kill_times = [at for name, at in kills if name.startswith("vault.")]
    disconnected_accounts = set()
    for refresh_token, (rotated_at, *reuse_times) in server.redemption_times.items():
        if not reuse_times:
            continue
        account = server.refresh_tokens[refresh_token].account
        gaps = [at - rotated_at for at in vault_kill_times]
        gap = next((gap for gap in gaps if abs(gap) < _WINDOW_SECONDS), None)
        if gap is None or len(reuse_times) > 1:
            violations.append(
                f"a refresh token of {account} was redeemed {len(reuse_times) + 1} times"
            )
        else:
            disconnected_accounts.add(account)
            invariant_report.lost_grant_gap_seconds.append(max(gap, 0))
    lost_accounts = load.oauth.clients_by_account.keys() - usable_accounts - disconnected_accounts
    violations += [f"the grant of {account} is lost" for account in sorted(lost_accounts)]
    violations += [
        f"oauth_call {n} came with an access token of {account}"
        for n, account in load.oauth.mismatches
    ]
    invariant_report.refresh_count = len(server.redemption_times)
    return disconnected_accounts


def _poll_usable_accounts(load):
    """Make calls until each account has succeeded or needs a new connection."""
    is_usable_by_account, accounts = {}, load.oauth.clients_by_account.keys()

    def call_remaining_accounts():
        # Consecutive request numbers cover every account.
        for _ in accounts:
            request = load.create_request("oauth_call")
            if (account := get_account(request.n)) not in is_usable_by_account:
                load.oauth.send_call(request)
                if request.accepted or request.error_code == "connection_required":
                    is_usable_by_account[account] = request.accepted
        return accounts == is_usable_by_account.keys()

    poll_until_final(call_remaining_accounts, bool)
    return {account for account, is_usable in is_usable_by_account.items() if is_usable}
