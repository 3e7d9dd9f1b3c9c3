"""Looks up models by name. The registry must watch `Model`.

An organisation can use the deployment's models and its own. The deployment's take precedence.
"""

from collections.abc import Iterable

from sidelane_contracts.caller import Caller
from sidelane_core.errors import ServiceError, make_validation_error
from sidelane_runtime.records import Record, Registry
from sidelane_validation.identity import DEPLOYMENT
from sidelane_validation.model import Model


def get_model(registry: Registry, org: str, name: str) -> Record[Model] | None:
    return registry.get_record(Model, DEPLOYMENT, name) or registry.get_record(Model, org, name)


def list_models(registry: Registry, org: str) -> list[Record[Model]]:
    records = [*registry.list_records(Model, org), *registry.list_records(Model, DEPLOYMENT)]
    return list({record.name: record for record in records}.values())


def list_allowed_models(registry: Registry, caller: Caller) -> list[Record[Model]]:
    return [
        model for model in list_models(registry, caller.org) if caller.can_use_model(model.name)
    ]


def list_allowed_fallbacks(
    registry: Registry, caller: Caller, model: Record[Model]
) -> list[Record[Model]]:
    """Names resolve for the owner of `model`, so an organisation cannot supply the deployment's."""
    fallbacks = (get_model(registry, model.org, name) for name in model.spec.fallbacks)
    return [fallback for fallback in fallbacks if fallback and caller.can_use_model(fallback.name)]


async def find_model(registry: Registry, org: str, name: str) -> Record[Model]:
    if model := await _get_model_or_sync(registry, org, name):
        return model
    raise _build_not_found_error(list_models(registry, org))


async def find_allowed_model(registry: Registry, caller: Caller, name: str) -> Record[Model]:
    """Errors do not reveal whether a model outside the caller's `policy.models` exists."""
    model = await _get_model_or_sync(registry, caller.org, name)
    # `name` may be an id, and the globs match names.
    if not caller.can_use_model(model.name if model else name):
        raise ServiceError(
            "forbidden", "This key's policy.models does not allow that model.", "model"
        )
    if model is None:
        raise _build_not_found_error(list_allowed_models(registry, caller))
    return model


async def _get_model_or_sync(registry: Registry, org: str, name: str) -> Record[Model] | None:
    if model := get_model(registry, org, name):
        return model
    await registry.sync()
    return get_model(registry, org, name)


def _build_not_found_error(models: Iterable[Record[Model]]) -> ServiceError:
    known_names = ", ".join(sorted(model.name for model in models)[:20])
    hint = f"This deployment has: {known_names}." if known_names else "Add one at /models."
    return make_validation_error("model", f"There is no such model. {hint}")
