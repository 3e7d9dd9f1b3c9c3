import asyncio
import hashlib
import json

import pytest

from sidelane_forms.errors import FormError
from tests.harness.form_engine import FakeLookups, compute_test_digest
from tests.harness.forms import build_expression_field, build_field, get_fields_by_name

VOLUMES = [{"id": 7, "name": "v1", "site": "a"}, {"id": 8, "name": "v2", "site": "a"}]


def build_dependencies(name, *values):
    return [{"name": name, "values": list(values)}]


def test_hidden_input_does_not_block_the_form(form_resolver):
    resolution = form_resolver(
        build_field("extra", "checkbox"),
        build_field(
            "gb",
            "number",
            default=10,
            required=True,
            dependencies=build_dependencies("extra", True),
        ),
        build_expression_field("size", "$(gb) + 'g'", runLocal=True),
        build_expression_field("either", "$(extra) ? $(gb) : 0"),
        values={"gb": 5},
    )
    fields = get_fields_by_name(resolution.build_report())
    assert (fields["gb"]["status"], fields["size"]["status"]) == ("hidden", "error")
    assert fields["size"]["error"] == "$(gb) has no value" and "value" not in fields["size"]
    assert resolution.is_complete and resolution.extravars == {"extra": False, "either": 0}


def test_incomplete_form_error_names_missing_and_waiting_fields(form_resolver):
    resolution = form_resolver(
        build_field("a", required=True), build_expression_field("b", "'$(a)-x'")
    )
    assert get_fields_by_name(resolution.build_report())["b"]["waitingFor"] == ["a"]
    with pytest.raises(FormError, match="missing: a; waiting: b") as exc_info:
        resolution.require_complete()
    assert exc_info.value.form_code == "form_incomplete"
    assert exc_info.value.details["validationErrors"] == {}


def test_computed_fields_ignore_submitted_values_unless_editable(form_resolver):
    resolution = form_resolver(
        build_expression_field("fixed", "1"),
        build_expression_field("open", "1", editable=True),
        build_field("literal", "expression", value={"a": 1}),
        build_expression_field("nothing", "null", default="fallback"),
        values={"fixed": 2, "open": 2, "literal": 2, "__playbook__": "evil.yaml", "typo": 1},
    )
    assert resolution.extravars == {
        "fixed": 1,
        "open": 2,
        "literal": {"a": 1},
        "nothing": "fallback",
    }
    assert resolution.user_input == {"open": 2}
    assert resolution.warnings == ["The form has no field 'typo'; its value is ignored."]


def test_defaults_reference_other_fields_and_are_not_user_input(form_resolver):
    resolution = form_resolver(
        build_field("peer", default="$(ip)"),
        build_field("cidr", default="'$(ip)' + '/' + 8 * 3", evalDefault=True),
        build_field("note", "textarea", default="a\n$(ip)\n"),
        build_field("ip"),
        values={"ip": "10.0.0.2"},
    )
    assert list(resolution.extravars.values()) == [
        "10.0.0.2",
        "10.0.0.2/24",
        "a\n10.0.0.2\n",
        "10.0.0.2",
    ]
    assert resolution.user_input == {"ip": "10.0.0.2"}


def test_ignore_incomplete_and_cycles_use_available_values(form_resolver):
    resolution = form_resolver(
        build_field("a", required=True),
        build_expression_field("early", "'$(a)' ?? 'none yet'", ignoreIncomplete=True),
        build_field("x", default="$(y)"),
        build_field("y", default="$(x)"),
        values={"y": "typed"},
    )
    assert resolution.extravars == {"early": "none yet", "x": "typed", "y": "typed"}
    assert "depend on each other: x, y" in resolution.warnings[0]


def test_single_field_resolves_only_its_dependencies(async_runner, form_driver):
    lookups = FakeLookups()
    form = form_driver.load_form(
        build_field("a"),
        build_expression_field("b", "$(a)"),
        build_expression_field("c", "fn.fnReadYamlFile('x')"),
        build_expression_field("d", "$(b)"),
    )
    resolution = async_runner(form_driver.resolve_form(form, {"a": "1"}, lookups, field="d"))
    assert (
        list(get_fields_by_name(resolution.build_report())) == ["a", "b", "d"]
        and not lookups.recorded_requests
    )


@pytest.mark.parametrize(
    ("dependencies", "dependency_fn", "visible"),
    [
        (build_dependencies("on", True), "and", True),
        (build_dependencies("on", "true", 1), "and", False),
        (build_dependencies("!on", True), "and", False),
        (build_dependencies("vol", "v1"), "and", True),
        (build_dependencies("vol.site", "a"), "and", True),
        (build_dependencies("nobody", True), "and", False),
        ([{"name": "short", "isValid": False}], "and", True),
        ([{"name": "gone", "isValid": False}, {"name": "gone", "isValid": True}], "or", False),
        *[
            (
                build_dependencies("on", True) + build_dependencies("on", False),
                dependency_fn,
                dependency_fn in ("or", "nand"),
            )
            for dependency_fn in ("and", "or", "nand", "nor")
        ],
    ],
)
def test_dependencies_control_visibility(form_resolver, dependencies, dependency_fn, visible):
    resolution = form_resolver(
        build_field("x", dependencies=dependencies, dependencyFn=dependency_fn),
        build_field("on", "checkbox", default=True),
        build_field("vol", "enum", values=VOLUMES, valueColumn="name", default="v1"),
        build_field("short", default="a", minLength=2),
        build_field("gone", dependencies=build_dependencies("on", False)),
    )
    assert resolution.build_report()["fields"][0]["visible"] is visible


@pytest.mark.parametrize(
    ("properties", "submitted_value", "expected"),
    [
        ({}, 7, {"vol": 7}),
        ({}, "7", {"vol": 7}),
        ({}, "v2", {"vol": 8}),
        ({}, {"name": "v2"}, {"vol": 8}),
        ({"outputObject": True}, {"id": 7, "name": "forged"}, {"vol": VOLUMES[0]}),
        ({"valueColumn": "name"}, "v1", {"vol": "v1"}),
        ({"multiple": True, "valueColumn": "name"}, [7], {"vol": ["v1"]}),
        ({"multiple": True}, "__all__", {"vol": [7, 8]}),
        ({}, "__none__", {}),
        ({"model": "svm.vols[1].id"}, 7, {"svm": {"vols": [None, {"id": 7}]}}),
        ({"model": ["a", "b.c"]}, 7, {"a": 7, "b": {"c": 7}}),
        ({"model": "a.b"}, "__none__", {"a": {}}),
        ({"model": "$(ticket).title"}, 7, {"$(ticket)": {"title": 7}}),
        ({"noOutput": True}, 7, {}),
    ],
)
def test_selected_option_is_written_to_extravars(
    form_resolver, properties, submitted_value, expected
):
    resolution = form_resolver(
        build_field("vol", "query", values=VOLUMES, **properties), values={"vol": submitted_value}
    )
    assert resolution.is_complete and resolution.extravars == expected


@pytest.mark.parametrize("kind", ["enum", "radio"])
@pytest.mark.parametrize("submitted_value", ["v9", "a", {"site": "a"}, {}, [7], True, {"id": 9}])
def test_choice_must_match_exactly_one_option(form_resolver, kind, submitted_value):
    resolution = form_resolver(
        build_field("vol", kind, values=VOLUMES), values={"vol": submitted_value}
    )
    assert resolution.build_report()["fields"][0].get("notInOptions", False) is bool(
        submitted_value
    )
    assert resolution.validation.invalid == ["vol"] * bool(submitted_value)


def test_options_are_truncated_but_fully_matched_and_never_auto_selected(form_resolver):
    choice = build_field("n", "enum", expression="[...Array(300).keys()]", default="__auto__")
    [entry] = form_resolver(choice).build_report()["fields"]
    assert (len(entry["options"]), entry["optionCount"], entry["optionsTruncated"]) == (
        200,
        300,
        True,
    )
    assert entry["needsInput"]
    assert form_resolver(choice, values={"n": 299}).extravars == {"n": 299}


def test_a_choice_that_cannot_be_checked_is_not_replaced_by_its_default(form_resolver):
    choice = build_field("c", "enum", expression="fn.fnReadYamlFile('x')", default="all hosts")
    assert form_resolver(choice, values={"c": "one host"}).validation.invalid == ["c"]
    assert form_resolver(choice, values={"c": "__none__"}).extravars == {}
    assert form_resolver(choice).validation.invalid == ["c"]


@pytest.mark.parametrize(
    "host", [build_field("host", "enum", values=["a.test"]), build_field("host", regex="^a")]
)
def test_an_invalid_value_never_reaches_a_lookup(form_resolver, host):
    lookups = FakeLookups()
    resolution = form_resolver(
        host,
        build_expression_field("copy", "'$(host)'"),
        build_expression_field("x", "fn.fnRestBasic('get','https://$(copy)/','','LOGIN')"),
        values={"host": "b.test"},
        lookups=lookups,
    )
    assert not lookups.recorded_requests and get_fields_by_name(resolution.build_report())["x"][
        "waitingFor"
    ] == ["host"]


def test_nested_model_path_does_not_mutate_the_field_value(form_resolver):
    shared = {"a": {"b": 1}}
    resolution = form_resolver(
        build_expression_field("base", "fn.fnReadYamlFile('x')", model=["m", "copy"]),
        build_field("extra", default="2", model="m.a.c"),
        build_expression_field("more", "{z: 3}", model="m"),
        lookups=FakeLookups({"x": shared}),
    )
    assert resolution.extravars == {"m": {"a": {"b": 1, "c": "2"}, "z": 3}, "copy": {"a": {"b": 1}}}
    assert shared == {"a": {"b": 1}}


class BarrierLookups(FakeLookups):
    barrier = asyncio.Barrier(10)

    async def send_http(self, *request):
        await self.barrier.wait()
        return await super().send_http(*request)


def test_independent_lookups_run_concurrently_and_are_deduplicated(async_runner, form_driver):
    lookups = BarrierLookups({"/": 1})
    fields = [
        build_expression_field(f"f{n}", f"fn.fnRestBasic('get','http://a.test/{n % 10}')")
        for n in range(20)
    ]
    resolution = async_runner(form_driver(*fields, lookups=lookups))
    assert set(resolution.extravars.values()) == {1} and len(lookups.recorded_requests) == 10


def test_hash_uses_canonical_json_with_javascript_numbers(async_runner, form_resolver):
    resolution = form_resolver(
        build_field("z", default="é"), build_field("n", "expression", value=[1.0, 1e-5, 1e-7, 1e21])
    )
    text = '{"credentials":{},"extravars":{"n":[1,0.00001,1e-7,1e+21],"z":"é"},"form":"f"}'
    assert (
        async_runner(resolution.compute_payload_hash(compute_test_digest))
        == "sha256:" + hashlib.sha256(text.encode()).hexdigest()
    )
    assert async_runner(
        resolution.compute_payload_hash(compute_test_digest, {"a": 1})
    ) != async_runner(resolution.compute_payload_hash(compute_test_digest, {"a": 2}))


@pytest.mark.parametrize("password", ["hunter2-long", "q7"])
def test_password_and_derived_values_are_masked(async_runner, form_resolver, password):
    fields = (
        build_field("pw", "password", model="users[0].pw"),
        build_field("again", sameAs="pw", label="Repeat $(pw)"),
        build_expression_field("upper", "'$(pw)'.toUpperCase()"),
        build_expression_field("inside", "({login: ['$(pw)']})"),
        build_expression_field("verdict", "'$(pw)'.length > 99 ? 'strong' : 'weak'"),
    )
    resolution = form_resolver(*fields, values={"pw": password})
    assert (
        password
        not in json.dumps(
            [resolution.build_report(), resolution.masked_extravars, resolution.user_input]
        ).lower()
    )
    assert resolution.masked_extravars["users"] == [{"pw": "********"}]
    assert resolution.masked_extravars["verdict"] == "weak"
    assert resolution.extravars["users"] == [{"pw": password}] and password in resolution.secrets

    async def digest_with_other_key(data):
        return await compute_test_digest(b"other" + data)

    assert async_runner(resolution.compute_payload_hash(compute_test_digest)) != async_runner(
        resolution.compute_payload_hash(digest_with_other_key)
    )
    assert form_resolver(*fields, values={"pw": "********"}).validation.invalid == ["pw"]


def test_file_metadata_is_read_only_from_the_upload_store(async_runner, form_driver):
    form = form_driver.load_form(
        build_field(
            "doc", "file", maxSize=1024, regex={"expression": "txt$", "description": "Text"}
        )
    )

    async def find_upload(value):
        return {"originalname": "a.pdf", "size": 1536, "path": "stored"} if value == "u1" else None

    resolution = async_runner(form_driver.resolve_form(form, {"doc": "u1"}, uploads=find_upload))
    assert resolution.file_fields == ["doc"] and resolution.extravars["doc"]["path"] == "stored"
    messages = [error["description"] for error in resolution.validation.validation_errors["doc"]]
    assert messages == ["Size (1.5 kB) cannot be higher than 1 kB", "Text"]
    forged = {"doc": {"originalname": "a.txt", "path": "/somewhere"}}
    assert not async_runner(form_driver.resolve_form(form, forged, uploads=find_upload)).is_complete


def test_password_field_is_listed_only_when_visible(form_resolver):
    fields = (
        build_field("a", required=True),
        build_field("pw", "password", dependencies=[{"name": "a", "values": ["1"]}]),
    )
    password_fields = [
        form_resolver(*fields, values={"a": a}).password_fields for a in ("", "0", "1")
    ]
    assert password_fields == [[], [], ["pw"]]


@pytest.mark.parametrize(
    ("expression", "properties", "invalid"),
    [
        ("fn.fnReadYamlFile('gone')", {}, ["hosts"]),
        ("$(looked_up)", {}, ["hosts"]),
        ("fn.fnReadYamlFile('gone')", {"default": "canary"}, []),
        ("$(left_empty)", {}, []),
    ],
)
def test_failed_lookup_does_not_remove_the_job_limit(
    form_resolver, expression, properties, invalid
):
    others = (
        build_field("left_empty"),
        build_expression_field("looked_up", "fn.fnReadYamlFile('gone')"),
    )
    resolution = form_resolver(
        build_expression_field("hosts", expression, model="__limit__", **properties), *others
    )
    assert resolution.validation.invalid == [*invalid, "looked_up"]
