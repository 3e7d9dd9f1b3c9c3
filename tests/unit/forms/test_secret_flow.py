"""A form author's secrets are never reported, and never sent to a user-supplied host."""

import json

import pytest

from sidelane_forms.definitions.loader import load_definitions
from sidelane_forms.expressions.lookup_protocol import Credential
from tests.harness.form_engine import FakeLookups
from tests.harness.forms import build_expression_field, build_field, build_subform

SECRET = "the-authors-secret"
CONSTANTS = {
    "api_token": SECRET,
    "NETBOX": SECRET,
    "db": {"host": "own.test", "passwords": [SECRET]},
    "BASE": "https://own.test/",
}


class SecretLookups(FakeLookups):
    def __init__(self):
        responses = {"secrets.yml": {"k": SECRET}, "own.test/login": {"k": SECRET}}
        super().__init__(responses | {"/login": {"k": "a-session-of-its-own"}, "": "fine"})

    async def find_credential(self, name):
        return Credential(name, "robot", SECRET, *(("own.test", 443) if name == "own" else ()))


@pytest.fixture
def request_sender(form_resolver):
    """A function that returns whether the request for `/a` was sent, given the input for `x`."""

    def is_request_sent(expression, user_input, *extra_fields):
        lookups = SecretLookups()
        fields = (
            build_expression_field("a", expression),
            build_field("x"),
            build_field("n", "number"),
            *extra_fields,
        )
        resolution = form_resolver(
            *fields, values={"x": user_input, "n": 7}, lookups=lookups, constants=CONSTANTS
        )
        error = resolution.build_report()["fields"][0].get("error")
        assert error is None or "user-supplied host" in error
        assert any("/a" in url for url, *_ in lookups.recorded_requests) == (error is None)
        return error is None

    return is_request_sent


@pytest.mark.parametrize(
    ("url", "credential", "user_input", "is_sent"),
    [
        ("'https://$(x)/a'", "own", "own.test", True),
        ("'$(x)/a'", "own", "https://OWN.test:443", True),
        ("'https://other.test/a/$(x)'", "any", "b", True),
        ("'$(BASE)$(x)'", "any", "a", True),
        ("$(x) ? 'https://$(db.host)/a' : ''", "any", "b", True),
        ("'https://' + $(db).host.trim() + '/a?q=$(x)'", "any", "b", True),
        ("'https://$(by_size)/a'", "any", "", True),
        ("'https://$(x)/a'", "", "other.test", True),
        ("'https://$(x)/a'", "own", "other.test", False),
        ("'https://$(x)/a'", "any", "own.test", False),
        ("'https://$(x)/a'", "own", "own.test:8080", False),
        ("'https://own.test$(x)/a'", "own", ".other.test", False),
        ("'$(x)/a'", "own", "https://other.test\\@own.test", False),
        ("'$(url)/a'", "own", "other.test", False),
        ("'https://' + encodeURIComponent($(x)) + '/a'", "own", "other.test", False),
        ("$(n) < 0 ? 'https://own.test/b' : $(x)", "own", "https://other.test/a", False),
        ("`https://${$(x)}/a`", "own", "other.test", False),
        ("'https://192.0.2.$(n)/a'", "own", "", False),
        ("'https://$(address)/a'", "own", "", False),
    ],
)
def test_user_supplied_host_receives_only_a_matching_credential(
    request_sender, url, credential, user_input, is_sent
):
    other_fields = (
        build_expression_field("url", "'https://' + $(x)"),
        build_expression_field("address", "'192.0.2.' + ($(n) + 1)"),
        build_expression_field("by_size", "$(n) > 5 ? 'large.test' : 'small.test'"),
    )
    assert (
        request_sender(
            f"fn.fnRestBasic('get', {url}, '', '{credential}')", user_input, *other_fields
        )
        == is_sent
    )


@pytest.mark.parametrize(
    "call",
    [
        "fn.fnRestJwt('get', URL, '', '$(api_token)')",
        "fn.fnRestJwt('get', URL, '', $(NETBOX))",
        f"fn.fnRestJwt('get', URL, '', '{SECRET}')",
        "fn.fnRestJwt('get', URL, '', $(from_file))",
        "fn.fnRestJwt('get', URL, '', fn.fnReadYamlFile('secrets.yml', '.k'))",
        "fn.fnRestJwt('get', URL, '', fn.fnRestBasic('get', '$(BASE)login').k)",
        "fn.fnRestAdvanced('get', URL, '', {Authorization: 'Token ' + $(NETBOX)})",
        f"fn.fnRestAdvanced('get', URL, '', {{'X-Api-Key': '{SECRET}'}})",
        f"fn.fnRestBasic('post', URL, '{{\"password\": \"{SECRET}\"}}')",
        f"fn.fnRestBasic('get', URL + '?token={SECRET}&b=1')",
        "fn.fnRestBasic('post', URL, $(db))",
        "fn.fnRestBasic('post', URL, {k: $(shouted)})",
        "fn.fnRestBasic('post', URL, {k: $(login).password})",
        "fn.fnRestBasic('post', URL, {k: $(preset)})",
        "[URL].map(url => fn.fnRestBasic('get', url, '', 'any'))",
    ],
)
def test_user_supplied_host_receives_no_other_author_secret(request_sender, call):
    other_fields = (
        build_expression_field("from_file", "fn.fnReadYamlFile('secrets.yml', '.k')"),
        build_expression_field("shouted", "$(api_token).toUpperCase()"),
        build_expression_field("login", "fn.fnCredentials('own')"),
        build_field("preset", "password", default=SECRET),
    )
    assert request_sender(call.replace("URL", "'https://fixed.test/a/$(x)'"), "b", *other_fields)
    assert not request_sender(call.replace("URL", "'https://$(x)/a'"), "other.test", *other_fields)


@pytest.mark.parametrize(
    "token",
    ["$(x)", "$(session)", "fn.fnRestBasic('get', 'https://$(x)/login').k", "$(pw)", "$(picked)"],
)
def test_user_supplied_host_receives_user_input_and_tokens_it_issued(request_sender, token):
    other_fields = (
        build_expression_field(
            "session", "fn.fnRestBasic('get', 'https://$(x)/login', '', '', '.k')"
        ),
        build_field("pw", "password", default="$(x)"),
        build_field("picked", default="$(listed)"),
        build_expression_field("listed", "fn.fnRestJwt('get', '$(BASE)b', '', $(api_token))"),
    )
    assert request_sender(
        f"fn.fnRestJwt('get', 'https://$(x)/a', '', {token})", "other.test", *other_fields
    )


def test_row_cannot_send_a_secret_to_a_user_supplied_host_of_its_parent(form_resolver):
    call = "fn.fnRestJwt('get', 'https://' + $(__parent__).x, '', $(NETBOX))"
    lookups, row = SecretLookups(), build_subform("row", build_expression_field("a", call))
    fields = build_field("x"), build_field("rows", "list", subform="row")
    values = {"x": "other.test", "rows": [{}]}
    form_resolver(*fields, subforms=[row], values=values, lookups=lookups, constants=CONSTANTS)
    assert not lookups.recorded_requests


def test_secret_constants_and_tokens_are_in_extravars_but_not_reported(form_resolver):
    resolution = form_resolver(
        build_expression_field("copy", "$(api_token)", label="Uses $(api_token)"),
        build_field("dsn", default="db://u:$(db.passwords[0])@$(db.host)"),
        build_expression_field("whole", "$(db)"),
        build_expression_field("session", "fn.fnRestBasic('get', 'https://other.test/login')"),
        build_expression_field("used", "fn.fnRestJwt('get', '$(BASE)a', '', '$(session.k)')"),
        constants=CONSTANTS,
        lookups=SecretLookups(),
    )
    serialized = json.dumps([resolution.build_report(), resolution.masked_extravars])
    assert SECRET not in serialized and "a-session-of-its-own" not in serialized
    assert resolution.masked_extravars["dsn"] == "db://u:[secret]@own.test"
    assert resolution.extravars["copy"] == SECRET


@pytest.mark.parametrize("container_type", ["list", "table", "wizard"])
def test_token_used_only_by_a_row_or_later_step_is_a_secret(form_resolver, container_type):
    source = {"list": "__parent__.session", "table": "session", "wizard": "__parent__.one.session"}
    call = build_expression_field(
        "a", f"fn.fnRestJwt('get', 'https://$(x)/a', '', $({source[container_type]}))"
    )
    session, lookups = (
        build_expression_field("session", "fn.fnReadYamlFile('secrets.yml', '.k')"),
        SecretLookups(),
    )
    subforms = [build_subform("one", session), build_subform("row", build_field("x"), call)]
    options, user_input = {"subforms": subforms, "lookups": lookups}, {"x": "other.test"}
    if container_type == "wizard":
        steps = [{"subform": "one"}, {"subform": "row"}]
        resolution = form_resolver(wizard=steps, values={"row": user_input}, **options)
    else:
        rows = build_field(
            "rows", container_type, subform="row", tableFields=[build_field("x"), call]
        )
        resolution = form_resolver(session, rows, values={"rows": [user_input]}, **options)
    assert lookups.recorded_requests == [("secrets.yml",)] and SECRET not in json.dumps(
        resolution.build_report()
    )


@pytest.mark.parametrize(
    "call",
    [
        "fn.fnRestJwt('get', URL, '', $(copy))",
        "const t = $(NETBOX); fn.fnRestJwt('get', URL, '', t)",
        "let h = 'Token ' + $(NETBOX); fn.fnRestAdvanced('get', URL, '', {Authorization: h})",
    ],
)
def test_constant_used_as_a_token_through_a_field_or_variable_is_a_secret(
    form_driver, request_sender, call
):
    copy, self_reference = (
        build_expression_field("copy", "'$(NETBOX)'"),
        build_expression_field("o", "$(o.k)"),
    )
    other_fields = (
        copy,
        self_reference,
        build_expression_field("b", "fn.fnRestJwt('get', '$(BASE)b', '', $(o))"),
    )
    assert not request_sender(call.replace("URL", "'https://$(x)/a'"), "other.test", *other_fields)
    assert (
        load_definitions(form_driver.directory).mask_constants(CONSTANTS)["NETBOX"] == "**NOLOG**"
    )


def test_constant_with_a_secret_like_name_is_still_usable(form_resolver):
    resolution = form_resolver(
        build_field("login", "credential", expression="'$(token_credential)'"),
        build_field("n", "number", maxValue="$(max_token)"),
        values={"n": 13},
        constants={"token_credential": "netbox", "max_token": 12},
    )
    assert resolution.credentials == {"login": "netbox"}
    assert resolution.validation.validation_errors["n"][0]["description"] == "n must be at most 12"


def test_resubmitted_mask_never_replaces_the_secret(form_resolver):
    def submit_dsn(value):
        dsn = build_field("dsn", default="db://u:$(api_token)@one")
        return form_resolver(dsn, values={"dsn": value}, constants=CONSTANTS)

    assert submit_dsn("db://u:[secret]@one").extravars == {"dsn": f"db://u:{SECRET}@one"}
    assert submit_dsn("db://u:[secret]@two").validation.invalid == ["dsn"]
    assert submit_dsn("db://u:mine@two").is_complete
