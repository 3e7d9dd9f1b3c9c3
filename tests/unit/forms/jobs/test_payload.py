import json

from hypothesis import given, settings
from hypothesis import strategies as st

from sidelane_forms.definitions.form import compile_form
from sidelane_forms.definitions.schema import FormSpec
from sidelane_forms.jobs.payload import JobPayload
from sidelane_forms.jobs.plan import build_plan
from tests.harness.forms import build_field, build_form


def compile_test_form(*fields, **properties):
    definition = build_form("a", *fields, **properties)
    return compile_form(FormSpec.model_validate(definition), definition, None)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.sampled_from(["pin", "API_Token"]), st.lists(st.sampled_from(["list", "object"])))
def test_secret_in_raw_extravars_is_masked_at_any_depth(key, nesting):
    value = {key: "the-hidden-text"}
    for level in nesting[:10]:
        value = {"more": [value] if level == "list" else value}
    payload = JobPayload.from_raw_extravars(
        compile_test_form(build_field("code", "password", model="card.pin")), value
    )
    assert "hidden" not in json.dumps(payload.redacted)
    assert (payload.secrets, payload.extravars) == (["the-hidden-text"], value)


def test_only_a_declared_field_sets_a_steps_property():
    steps = [{"name": "one", "type": "ansible", "playbook": "site.yaml", "key": "part"}]
    fields = (
        build_field("part", "yaml"),
        build_field("hosts", model="part.__limit__"),
        build_field("__check__"),
    )
    multistep = compile_test_form(*fields, type="multistep", steps=steps)
    raw_extravars = {"part": {"__playbook__": "other.yaml", "__limit__": "web"}, "__check__": True}
    (step,) = build_plan(
        multistep, JobPayload.from_raw_extravars(multistep, raw_extravars), verbose=False
    ).steps
    assert (step.playbook, step.limit, step.check) == ("site.yaml", "web", True)


def test_mask_string_is_not_treated_as_a_secret():
    payload = JobPayload({"password": "typed-words"}, {"password": "********"}, {}, ["typed-words"])
    assert payload.secrets == ["typed-words"]
