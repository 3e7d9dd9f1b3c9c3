"""Every stored field name and ciphertext context.

Existing databases contain these names. A new field is added here; changing or removing one needs a
higher `format` and a migration. Never update a name here to follow a rename in the code.
"""

import asyncio
import dataclasses
from types import SimpleNamespace
from typing import get_type_hints, is_typeddict
from unittest.mock import AsyncMock, Mock

import pytest
from pydantic import TypeAdapter

from sidelane_audit.audit_log import AuditDocument
from sidelane_audit.usage import UsageDocument
from sidelane_cli.local.data_directory import SecretsFile
from sidelane_contracts.composite_tools import WorkflowInput
from sidelane_contracts.evaluations import EvaluationInput
from sidelane_contracts.jobs import JobRunInput, Requester, ScheduledForm
from sidelane_contracts.runs import BackgroundCall
from sidelane_contracts.schedules import NotStarted, Schedule
from sidelane_contracts.stored import StoredMessage
from sidelane_contracts.turns import BackgroundTurn
from sidelane_core.sensitive_values import Variables
from sidelane_dispatch.scripts.journal import JournalState
from sidelane_forms.jobs import documents as forms
from sidelane_forms.jobs import plan
from sidelane_forms.jobs import repository as job_repository
from sidelane_forms.jobs.payload import JobPayload
from sidelane_forms.jobs.schedules import REQUEST_SECRET_NAME
from sidelane_gateway.auth.throttle import AttemptCountDocument
from sidelane_gateway.crud.dependants import ScheduleProjection
from sidelane_gateway.sessions import SessionDocument
from sidelane_runs import encryption as run_encryption
from sidelane_runs.documents import RunChunkDocument, RunDocument, Suspension
from sidelane_runtime.budget_counters import BudgetCounterDocument
from sidelane_runtime.encryption.keyring_document import KeyringDocument
from sidelane_runtime.records import Record
from sidelane_runtime.vault_client import VaultClient
from sidelane_scheduler.schedules import documents as schedules
from sidelane_scheduler.schedules import variables as schedule_variables
from sidelane_tools.approvals import client as approval_client
from sidelane_tools.approvals import continuations
from sidelane_tools.approvals import documents as approvals
from sidelane_tools.policies.untrusted_marks import UntrustedMarkDocument
from sidelane_turns import conversation
from sidelane_turns import documents as turns
from sidelane_turns.approvals.paused_turns import PausedTurn
from sidelane_validation.agent import Agent
from sidelane_vault.connections import documents as connections
from sidelane_vault.organization_keys import OrganizationKeyDocument

STORED_FIELDS = {
    SessionDocument: "_id format kind org owner proof expires_at",
    AttemptCountDocument: "_id format count expires_at",
    BudgetCounterDocument: "_id format org expires_at calls tokens",
    UntrustedMarkDocument: "_id format org expires_at",
    KeyringDocument: "_id format keys encrypts_from",
    OrganizationKeyDocument: "_id format org key",
    connections.ConnectionDocument: """_id format org client issuer end_user grant generation server
        origins scope access_token refresh_token renew_at expires_at lease_until created_at
        updated_at lease_id""",
    connections.AttemptDocument: """_id format org client stage browser ticket expires_at issuer
        end_user server origins""",
    connections.RegistrationDocument: """_id format org client client_id registered_secret
        use_basic_auth expires_at""",
    connections.StoredServer: """digest issuer requires_iss authorization_url token_url
        revocation_url resource scope client_id registered_secret use_basic_auth""",
    AuditDocument: "_id format org first tags traces events",
    UsageDocument: """_id format hour org key tool model total_of calls errors duration_ms
        model_calls input_tokens output_tokens end_user end_user_of refusals daily_total_of
        all_keys_total_of calls_in_daily_totals""",
    SecretsFile: "admin_key encryption_key nats_password mongo_password nats_port mongo_port",
    # Runs and their inputs.
    RunDocument: """_id format order kind org entrance depth nested traceparent created_at key user
        parent target schedule lane once digest status ready_at started_at ended_at lease attempts
        error input values result progress shown suspension wait_keys end_user conversations
        in_model_code""",
    Suspension: "status fields",
    RunChunkDocument: "format data run whole n lasting ended_at",
    run_encryption.EncryptedValues: "sealed plain secrets",
    BackgroundCall: "tool arguments elicitation_modes",
    BackgroundTurn: "body",
    WorkflowInput: "declaration input version is_approved",
    EvaluationInput: "agent model scenarios",
    NotStarted: "code message",
    JobRunInput: "job scheduled schedule rescheduled_by triggered_by",
    Requester: "user key",
    # Approvals and paused calls.
    approvals.ApprovalDocument: """_id format org status approver binding requested_by depth parent
        trace_id tool version target policies message secret_names bound_names variables_digest
        content large_content created_at expires_at active_until decided_by decided_at reason
        outbox_at outbox_attempts notify resume_key use_id""",
    approvals.StoredActor: "key user end_user",
    approvals.ApprovalContent: "arguments target_arguments variables",
    approvals.ContinuationDocument: """_id format org tool call approval state is_untrusted
        is_claimed expires_at""",
    JournalState: "results errors approvals",
    PausedTurn: "items held usage call_count nested_count task_ids",
    # Schedules.
    schedules.ScheduleDocument: """_id format org created_at name kind text version updated_at owner
        saved_policy rescheduled_by next_run_at wake_at taken last_due last_run_id secret_names
        secret_values plain_values secrets managed_by summary""",
    ScheduleProjection: "org name text summary next_run_at",
    schedules.StoredOwner: "key user entrance validated end_user",
    schedules.StoredEditor: "key user",
    Schedule: "name description cron run_at timezone enabled allow_overlap request",
    ScheduledForm: """form values extraVars expectedPayloadHash clock_ms owner_id verbose sealed
        planned_by private uploads""",
    # Responses and their conversation items.
    turns.ResponseDocument: (
        "_id format org key end_user created_at earlier tasks item_ids data parts"
    ),
    turns.ResponseTombstone: "format org created_at deleted",
    turns.ResponseChunkDocument: "_id format org created_at data",
    turns.TurnAttemptDocument: "format at",
    conversation.Text: "kind text refusal cache",
    conversation.Media: "kind url detail filename cache",
    conversation.ChatMessage: "kind role parts phase",
    conversation.Reasoning: "kind text seal",
    conversation.ModelToolCall: "kind id name arguments served cache",
    conversation.ModelToolResult: "kind call_id parts is_error cache",
    # Forms.
    forms.JobDocument: """_id format start parent_id form job_type target user user_type user_id
        account key lasting_key private_to depth abortable notifications uploads shown kept status
        message end queued_at run begun step outcomes approval waiting_step approved_step deciders
        variables relaunch_of fired_by requesters triggered_by end_user conversations
        waiting_since waited_ms""",
    forms.StoredRequester: "user key",
    forms.StoredNotifications: "recipients onStatus onEvent",
    forms.StoredApproval: "title message roles allowSelf notifications",
    forms.StoredJobInput: "payload plan added",
    forms.StoredPayload: "extravars masked credentials passwords values uploads",
    plan.JobPlan: "steps approval notifications abortable",
    plan.Notifications: "recipients onStatus onEvent",
    plan.Approval: "title message roles allowSelf notifications",
    plan.JobStep: """name type key ifExtraVar continue always approval notifications inventory tags
        limit check diff verbose credentials allowJinjaInExtravars fromFields playbook
        playbookSubPath ansibleCredentials vaultCredentials template awx awxCredentials
        executionEnvironment instanceGroups scmBranch tool""",
    forms.JobOutputDocument: "_id format job end text",
    forms.StoredJobDocument: """_id format account user user_id created_at form name description
        values expires_at""",
    forms.UploadDocument: """_id format account user_id name filename media_type size created_at
        keep_until""",
    forms.UploadChunkDocument: "format data upload start",
    forms.CounterDocument: "_id format last",
    forms.ScheduleNumberDocument: "_id format schedule",
    forms.PreviewDocument: "_id format caller shown_at previews",
    forms.StoredPreview: "payload_hash clock_ms",
    forms.JobRequestDocument: "_id format digest created_at response",
}


def list_stored_names(model):
    if is_typeddict(model):
        return list(get_type_hints(model))
    if dataclasses.is_dataclass(model):
        hints = get_type_hints(model, include_extras=True)
        return [hint.__metadata__[-1].alias for hint in hints.values()]
    # A `StoredMessage` field without an alias gives None, which fails the comparison.
    return [
        field.serialization_alias or (None if issubclass(model, StoredMessage) else name)
        for name, field in model.model_fields.items()
    ]


@pytest.mark.parametrize("model", STORED_FIELDS, ids=lambda model: model.__name__)
def test_stored_field_names(model):
    assert set(list_stored_names(model)) == set(STORED_FIELDS[model].split())


def test_every_stored_message_is_listed():
    assert set(StoredMessage.__subclasses__()) <= STORED_FIELDS.keys()


def test_conversation_item_discriminators():
    schema = TypeAdapter(tuple[conversation.Item, conversation.Part]).json_schema()
    tags = [set(union["discriminator"]["mapping"]) for union in schema["prefixItems"]]
    assert tags == [{"said", "reasoning", "call", "result"}, {"text", "image", "file"}]


def test_ciphertext_contexts():
    assert connections.get_encryption_context("ID") == "connections/ID"
    assert run_encryption.get_encryption_context("ID") == "runs/ID"
    assert schedule_variables.get_encryption_context("ID") == "schedules/ID"
    assert job_repository.get_encryption_context(7) == "jobs/7"
    assert approval_client.ENCRYPTION_CONTEXT == "approvals"
    assert continuations.ENCRYPTION_CONTEXT == "continuations"
    assert Record.owner.fget(SimpleNamespace(model=Agent, id="ID")) == "agents/ID"


def test_ciphertext_names():
    vault = VaultClient(bus=None)
    vault.seal_secrets = AsyncMock(
        side_effect=lambda org, context, secrets: dict.fromkeys(secrets, "x")
    )
    jobs = job_repository.JobRepository(SimpleNamespace(vault=vault, store=Mock(), cipher=Mock()))
    payload = JobPayload({"password": "hunter22"}, {"password": "*"}, {}, ["hunter22"])

    asyncio.run(vault.seal_variables("org", "runs/ID", Variables({"name": "value"})))
    asyncio.run(
        jobs.serialize_input(7, job_repository.JobInput(payload, plan.JobPlan(steps=[]), {}))
    )

    names = [list(call.args[2]) for call in vault.seal_secrets.await_args_list]
    assert names == [["tool_variables"], ["payload"]]
    assert REQUEST_SECRET_NAME == "request"
