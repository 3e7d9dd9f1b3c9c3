"""Every query of the `approvals` collection. Each transition is one conditional write.

pending ──► approved ──► used (back to approved if the tool did not run, or is paused)
   ├──────► rejected
   └──────► expired
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from pymongo import IndexModel, InsertOne

from sidelane_contracts.approvals import ApprovalFilter
from sidelane_runtime.mongo.database import (
    Document,
    Store,
    ensure_indexes,
    get_utc_now,
    retry_transient_errors,
    write_unique,
)
from sidelane_tools.approvals.documents import ApprovalDocument

_COLLECTION = "approvals"
_RETENTION = timedelta(days=30)
# Longer than a failover.
_RETRY_SECONDS = 20
_WITHOUT_CONTENT = {"content": False, "large_content": False}
_IS_PENDING = {"status": "pending"}
_INDEXES = [
    IndexModel(["binding", "active_until"]),
    IndexModel("binding", unique=True, partialFilterExpression=_IS_PENDING),
    IndexModel(["org", "_id"]),
    IndexModel(["org", "status", "expires_at"]),
    IndexModel(
        ["org", "requested_by.key", "requested_by.end_user", "expires_at"],
        partialFilterExpression=_IS_PENDING,
    ),
    IndexModel("outbox_at", sparse=True),
]


class ApprovalRepository:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._approvals = store.collection(_COLLECTION, ApprovalDocument)

    async def create_indexes(self) -> None:
        await ensure_indexes(self._approvals, _INDEXES)
        await self._store.ensure_ttl_index(_COLLECTION, "expires_at", _RETENTION.total_seconds())

    async def find_by_id(
        self, org: str, approval_id: str, *, with_content: bool = False
    ) -> ApprovalDocument | None:
        projection = None if with_content else _WITHOUT_CONTENT
        return await self._approvals.find_one({"_id": approval_id, "org": org}, projection)

    async def find_by_ids(self, org: str, approval_ids: Sequence[str]) -> list[ApprovalDocument]:
        query = {"_id": {"$in": approval_ids}, "org": org}
        return await self._approvals.find(query, _WITHOUT_CONTENT, sort=[("_id", 1)]).to_list(None)

    async def find_active(
        self, org: str, binding: str, resume_key: str | None
    ) -> ApprovalDocument | None:
        """Return the approval that matches a call with `binding`, preferring an approved one."""
        query = {
            "binding": binding,
            "org": org,
            "active_until": {"$gt": get_utc_now()},
            "status": {"$in": ["approved", "pending", "rejected"]},
            "resume_key": {"$in": [None, resume_key]},
        }
        sort = [("status", 1), ("resume_key", -1)]
        return await self._approvals.find_one(query, _WITHOUT_CONTENT, sort=sort)

    async def list_approvals(
        self, org: str, filters: ApprovalFilter, end_user: str | None
    ) -> list[ApprovalDocument]:
        """Return up to `filters.limit` + 1 approvals, newest first."""
        query: Document = {"org": org}
        if filters.status == "expired":
            query["status"] = {"$in": ["pending", "approved", "expired"]}
            query["expires_at"] = {"$lte": get_utc_now()}
        elif filters.status:
            query["status"] = filters.status
            if filters.status in ("pending", "approved"):
                query["expires_at"] = {"$gt": get_utc_now()}
        if end_user:
            query["requested_by.end_user"] = end_user
        if filters.tool:
            query["tool"] = filters.tool
        if filters.cursor:
            query["_id"] = {"$lt": filters.cursor}
        cursor = self._approvals.find(
            query, {"large_content": False}, sort=[("_id", -1)], limit=filters.limit + 1
        )
        return await cursor.to_list(None)

    async def count_pending(self, org: str, limit: int, **requester: str | None) -> int:
        query: Document = {"org": org, **_IS_PENDING, "expires_at": {"$gt": get_utc_now()}}
        query |= {f"requested_by.{name}": value for name, value in requester.items()}
        return await self._approvals.count_documents(query, limit=limit)

    async def insert_pending(self, approval: ApprovalDocument) -> bool:
        """Insert `approval`. Return False if one with its binding is already pending."""
        await self._approvals.update_one(
            {"binding": approval["binding"], **_IS_PENDING, "expires_at": {"$lte": get_utc_now()}},
            {"$set": {"status": "expired"}},
        )
        return not await write_unique(self._approvals, [InsertOne(approval)])

    async def save_decision(
        self, approval_id: str, changes: Document, statuses: Sequence[str]
    ) -> ApprovalDocument | None:
        """Apply `changes` and return the approval, or None if it has none of `statuses`."""
        decided: ApprovalDocument | None = await self._approvals.find_one_and_update(
            {"_id": approval_id, "status": {"$in": statuses}, "expires_at": {"$gt": get_utc_now()}},
            {"$set": {**changes, "outbox_at": get_utc_now()}},
            _WITHOUT_CONTENT,
            return_document=True,
        )
        return decided

    async def consume_approval(self, approval_id: str, resume_key: str | None, use_id: str) -> bool:
        """Mark the approval as used. Of any number of concurrent calls, one returns True.

        `use_id` is unique to the call, so that a retry recognises its own write.
        """
        is_unused = {
            "status": "approved",
            "expires_at": {"$gt": get_utc_now()},
            "resume_key": {"$in": [None, resume_key]},
        }
        query = {"_id": approval_id, "$or": [is_unused, {"status": "used", "use_id": use_id}]}
        return await self._update_with_retries(query, {"status": "used", "use_id": use_id})

    async def restore_approval(self, approval_id: str, use_id: str, changes: Document) -> None:
        query = {"_id": approval_id, "status": "used", "use_id": use_id}
        await self._update_with_retries(query, {"status": "approved", **changes})

    async def _update_with_retries(self, query: Document, changes: Document) -> bool:
        """Return True if `query` matches. A write that timed out may have been stored."""
        result = await retry_transient_errors(
            lambda: self._approvals.update_one(query, {"$set": changes}), _RETRY_SECONDS
        )
        return result.matched_count == 1

    async def expire_run_approval(self, org: str, approval_id: str) -> None:
        """Expire a pending approval, unless a direct call requested it."""
        expired_at = get_utc_now()
        await self._approvals.update_one(
            {"_id": approval_id, "org": org, "parent": {"$ne": None}, **_IS_PENDING},
            {"$set": {"status": "expired", "expires_at": expired_at, "active_until": expired_at}},
        )

    async def limit_active_time(self, approval_id: str, active_until: datetime) -> None:
        await self._approvals.update_one(
            {"_id": approval_id}, {"$min": {"active_until": active_until}}
        )

    async def claim_outbox_entry(self, lease: timedelta) -> ApprovalDocument | None:
        """Claim a due entry. It is due again after `lease`, unless it is completed."""
        claimed: ApprovalDocument | None = await self._approvals.find_one_and_update(
            {"outbox_at": {"$lte": get_utc_now()}},
            {"$set": {"outbox_at": get_utc_now() + lease}, "$inc": {"outbox_attempts": 1}},
            _WITHOUT_CONTENT,
            return_document=True,
        )
        return claimed

    async def complete_outbox_entry(self, claimed: ApprovalDocument) -> None:
        """Remove the entry, unless a decision has renewed it since it was `claimed`."""
        query = {"_id": claimed["_id"], "outbox_at": claimed["outbox_at"]}
        await self._approvals.update_one(query, {"$unset": {"outbox_at": True}})

    async def mark_notified(self, approval_id: str, tool: str) -> None:
        await self._approvals.update_one({"_id": approval_id}, {"$pull": {"notify": tool}})

    async def list_organization_ids(self) -> list[str]:
        return await self._approvals.distinct("org")

    async def delete_organization_approvals(self, org: str) -> None:
        await self._approvals.delete_many({"org": org})
