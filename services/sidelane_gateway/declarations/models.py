"""`/models`. The admin key manages the deployment's, and other keys their organisation's."""

from operator import attrgetter
from typing import Any

from sidelane_contracts.caller import Caller
from sidelane_contracts.schedules import SCHEDULES
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_gateway.crud.collection import Collection, View
from sidelane_gateway.crud.context import CollectionContext
from sidelane_gateway.crud.dependants import find_schedules_by_request
from sidelane_runtime.model_lookup import get_model, list_allowed_models
from sidelane_runtime.records import Record, Registry
from sidelane_validation.agent import Agent
from sidelane_validation.identity import DEPLOYMENT
from sidelane_validation.model import Model


class ModelCollection(Collection[Model]):
    def authorize_caller(self, caller: Caller) -> str:
        org = super().authorize_caller(caller)
        return DEPLOYMENT if caller.is_admin else org

    async def validate_spec(
        self, context: CollectionContext, org: str, spec: Model, previous: Record[Model] | None
    ) -> None:
        registry = context.registry
        await registry.sync()
        is_new_name = previous is None or previous.name != spec.name
        if is_new_name and _is_deployment_name(registry, org, spec.name):
            raise ServiceError("conflict", "The deployment has a model of that name.", "name")
        if previous is None or previous.spec.fallbacks != spec.fallbacks:
            _validate_fallbacks(registry, org, spec)

    async def get_computed_fields(self, context: CollectionContext, record: Record[Model]) -> View:
        fields = _build_openai_fields(record)
        if _is_deployment_name(context.registry, record.org, record.name):
            fields["warnings"] = [
                "This name now refers to a model of the deployment. Rename this one."
            ]
        return fields

    async def read_view(self, context: CollectionContext, caller: Caller, name_or_id: str) -> View:
        """Return the entry that `list_page` has for `name_or_id`."""
        if "manage" in caller.scopes:
            try:
                return await super().read_view(context, caller, name_or_id)
            except ServiceError as error:
                if error.code != "not_found" or caller.is_admin:
                    raise
        else:
            caller.require_scope("call")
            await context.registry.sync()
        for record in _list_usable_records(context.registry, caller):
            if record.name == name_or_id:
                return _build_summary(record)
        # The error is the same for a model that `policy.models` excludes.
        raise ServiceError("not_found", "There is no such entry in models.")

    async def list_page(
        self, context: CollectionContext, caller: Caller, limit: int, cursor: str | None
    ) -> View:
        """List the declarations that `caller` manages, and the other names that it may use."""
        page: View = {"data": [], "next_cursor": None}
        is_manager = "manage" in caller.scopes
        if is_manager:
            page = await super().list_page(context, caller, limit, cursor)
        else:
            caller.require_scope("call")
            await context.registry.sync()
        # OpenAI's clients read one page, so the first has all of these.
        if cursor is None and not (is_manager and caller.is_admin):
            records = _list_usable_records(context.registry, caller)
            page["data"] += [
                _build_summary(record)
                for record in sorted(records, key=attrgetter("name"))
                if not (is_manager and record.model is Model and record.org == caller.org)
            ]
        return page | {"object": "list"}

    async def find_dependants(self, context: CollectionContext, record: Record[Model]) -> list[str]:
        """Return the agents, schedules and models that reference `record`."""
        registry = context.registry

        def is_reference(org: str, name: str | None) -> bool:
            model = get_model(registry, org, name or "")
            return model is not None and model.id == record.id

        schedules = await find_schedules_by_request(
            context, record, lambda request: is_reference(record.org, request.get("model"))
        )
        dependants = [(SCHEDULES, schedule["name"], schedule["org"]) for schedule in schedules]
        scope = None if record.org == DEPLOYMENT else record.org
        dependants += [
            (Agent.collection, agent.name, agent.org)
            for agent in registry.list_records(Agent, scope)
            if is_reference(agent.org, agent.spec.model)
        ]
        dependants += [
            (Model.collection, model.name, model.org)
            for model in registry.list_records(Model, scope)
            if any(is_reference(model.org, name) for name in model.spec.fallbacks)
        ]
        return [
            f"{collection}/{name}" + ("" if org == record.org else f" (organisation {org})")
            for collection, name, org in dependants
        ]


def _is_deployment_name(registry: Registry, org: str, name: str) -> bool:
    return org != DEPLOYMENT and registry.get_record(Model, DEPLOYMENT, name) is not None


def _validate_fallbacks(registry: Registry, org: str, spec: Model) -> None:
    """Reject a cycle too, since no order of creation could restore an export that has one."""
    pending_models: list[Record[Model]] = []
    for index, name in enumerate(spec.fallbacks):
        if (fallback := get_model(registry, org, name)) is None:
            raise make_validation_error("fallbacks", f"fallbacks[{index}] names no model.")
        pending_models.append(fallback)
    visited_ids: set[str] = set()
    while pending_models:
        model = pending_models.pop()
        if (model.org, model.name) == (org, spec.name):
            message = "fallbacks cannot lead back to this model. Declare it under a second name."
            raise make_validation_error("fallbacks", message)
        if model.id not in visited_ids:
            visited_ids.add(model.id)
            fallbacks = (get_model(registry, model.org, name) for name in model.spec.fallbacks)
            pending_models += filter(None, fallbacks)


def _list_usable_records(registry: Registry, caller: Caller) -> list[Record[Any]]:
    """Return the models and agents whose name `caller` may send as `model`."""
    agents = [
        agent
        for agent in registry.list_records(Agent, caller.org)
        if caller.can_call_tool(f"{Agent.tool_prefix}__{agent.name}")
        and not get_model(registry, caller.org, agent.name)
        and (model := get_model(registry, caller.org, agent.spec.model))
        and caller.can_use_model(model.name)
    ]
    return [*list_allowed_models(registry, caller), *agents]


def _build_summary(record: Record[Any]) -> View:
    """Omit the declaration, whose provider and base URL are not the caller's to read."""
    names = {"id": record.name, "name": record.name, "version": record.version}
    timestamps = {"created_at": record.created_at, "updated_at": record.updated_at}
    return names | timestamps | _build_openai_fields(record)


def _build_openai_fields(record: Record[Any]) -> View:
    owner = "sidelane" if record.org == DEPLOYMENT else record.org
    return {"object": "model", "created": int(record.created_at.timestamp()), "owned_by": owner}


COLLECTIONS = [ModelCollection(Model)]
