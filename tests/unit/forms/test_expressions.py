import json
import shlex
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from hypothesis import given, settings

from tests.harness.form_engine import FakeLookups
from tests.harness.forms import build_expression_field, build_field, build_special_text_strategy

seeded_settings = settings(derandomize=True, deadline=None, max_examples=150, database=None)

IDENTITY_EXPRESSIONS = [
    "$(x)",
    "'$(x)'",
    '"$(x)"',
    "['$(x)'][0]",
    "'<$(x)>'.slice(1, -1)",
    "`$(x)`",
    "`${'$(x)'}`",
    "`${ {a: $(x)}.a }`",
    "Object.keys({'$(x)': 1})[0]",
    "/* it's */ $(x) // it's",
    "/'/.test(\"'\") ? 4 / 2 && '$(x)' : 1 / 2",
    "/^$(x)$/.test($(x)) && !/^$(x)$/.test($(x) + '!') && $(x)",
    "JSON.parse('$(holder)').x",
    "fn.fnJq({}, '\"$(x)\"')",
    "fn.fnJq($(holder), 'select(.x == \"$(x)\") | .x')",
    "fn.fnJq($(holder), 'select(.x == \\\"$(x)\\\") | .x')",
    "fn.fnJq($(holder), 'select(.x == \"' + $(x) + '\") | .x')",
    'fn.fnJq($(holder), `select(.x == "$(x)") | .x`)',
    "fn.fnJq($(holder), 'select(.x == $(x)) | .x')",
    "fn.fnJq($(holder), 'select(.x == ' + JSON.stringify($(x)) + ') | .x')",
    'fn.fnJq({}, \'"\\\\("$(x)")"\')',
]


@pytest.fixture(scope="module")
def identity_form(form_driver):
    return form_driver.load_form(
        build_field("x"),
        build_field("y", default="another field"),
        build_expression_field("holder", "{x: $(x)}"),
        build_expression_field("filtered", "$(holder)", jq='select(.x == "$(x)") | .x'),
        *(
            build_expression_field(f"e{index}", text)
            for index, text in enumerate(IDENTITY_EXPRESSIONS)
        ),
    )


@seeded_settings
@given(build_special_text_strategy())
def test_values_cannot_inject_into_expressions_or_filters(
    async_runner, form_driver, identity_form, text
):
    extravars = async_runner(form_driver.resolve_form(identity_form, {"x": text})).extravars
    assert {
        code: extravars.get(f"e{index}") for index, code in enumerate(IDENTITY_EXPRESSIONS)
    } == dict.fromkeys(IDENTITY_EXPRESSIONS, text)
    assert extravars["filtered"] == text


@pytest.fixture(scope="module")
def lookup_form(form_driver):
    return form_driver.load_form(
        build_field("x"),
        build_expression_field(
            "a", "fn.fnRestBasic('post','http://a.test/<$(x)>/b?q=$(x)&r=1','{\"k\":\"$(x)\"}')"
        ),
        build_expression_field("b", "fn.fnSsh('u','h','echo $(x) \"<$(x)>\" \\'<$(x)>\\'')"),
    )


@seeded_settings
@given(build_special_text_strategy().filter(lambda text: text not in (".", "..")))
def test_values_cannot_inject_into_urls_bodies_or_commands(
    async_runner, form_driver, lookup_form, text
):
    lookups = FakeLookups()
    async_runner(form_driver.resolve_form(lookup_form, {"x": text}, lookups))
    (command, *_), (url, _, _, body) = sorted(lookups.recorded_requests)
    parts = urlsplit(url)
    assert list(map(unquote, parts.path.split("/"))) == ["", f"<{text}>", "b"]
    assert parse_qsl(parts.query, keep_blank_values=True) == [("q", text), ("r", "1")]
    assert json.loads(body) == {"k": text}
    assert shlex.split(command) == ["echo", text, f"<{text}>", f"<{text}>"]


@pytest.mark.parametrize(
    ("call", "plain", "with_syntax"),
    [
        ("fn.fnSsh('u', 'h', 'ls ' + v)", "a/b.txt", "a; b"),
        ("fn.fnRestBasic('get', 'http://a.test/' + v.trim())", "a b", " ../b "),
        ("fn.fnRestBasic('post', 'http://a.test', '{\"k\":\"' + v + '\"}')", "it's", 'a","b":"c'),
        ("fn.fnRestAdvanced('get', 'http://a.test', '', {a: v})", "(a)", "password(C)"),
        ("fn.fnReadYamlFile('a/' + v)", "b.yml", "../b.yml"),
        ("fn.fnJq({}, '.[\"' + v + '\"]')", "a b", 'a"],.["b'),
    ],
)
def test_values_cannot_inject_through_a_variable(form_resolver, call, plain, with_syntax):
    def get_error(text):
        fields = build_expression_field("a", f"const v = $(x); {call}"), build_field("x")
        resolution = form_resolver(*fields, values={"x": text}, lookups=FakeLookups({"": 1}))
        return resolution.build_report()["fields"][0].get("error", "")

    assert not get_error(plain)
    assert "through a variable" in get_error(with_syntax)


ROWS = "[{n:'b',v:2},{n:'a',v:2},{n:'Ab',v:10}]"
LOOKUPS = {
    "a.test/page": "<a>1</a><a>2</a>",
    "a.test/big": '{"id": 12345678901234567890}',
    "a.test/auth": lambda url, method, headers, body: [method, *map(len, headers.values())],
    "/data/it's.yml": {"k": [1, 2]},
    "dir": [{"path": "a.txt"}, {"path": "b/"}],
    "double": lambda _, arguments: arguments[0] * 2,
    "host.test": ["192.0.2.1"],
}


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("'$(n)'", "-5"),
        ("1-$(n)", 6),
        ("$(vol) + '$(vol.name)' + $(vol.missing)", "7v17"),
        ("$(deep.a[1].b) + $(deep.a.length)", 3),
        ("$(__user__.groups)", ["local/staff"]),
        ("'$(nothing)' == 'null' && $(nothing) === null", True),
        ("const a = 1 // one\nlet b = 'x\ny'\na + b", "1xy"),
        ("'\\u00e9\\x41\\n\\ud83d\\ude00' + '😀'[0]", "éA\n😀\ufffd"),
        (
            f"fnArray.from({ROWS}).sortBy('-v','n').selectAttr({{x:'n'}})",
            [{"x": "Ab"}, {"x": "a"}, {"x": "b"}],
        ),
        (f"fnArray.from({ROWS}).distinctBy('v').filterBy({{n:'*b'}}).regexBy({{v:'0'}}).length", 1),
        ("fnGetNumberedName(['vm01','vm03'],'vm##','x')", "vm04"),
        ("fn.fnGetNumberedName(['vm03','vm01'],'vm##','x',true)", "vm02"),
        ("fnGetNumberedName(['a'],'vm##','vm01')", "vm01"),
        (
            "fnToTable([{a:'<'},{b:1}],{includeHeader:false})",
            "<table><tbody><tr><td>&lt;</td><td></td></tr><tr><td></td><td>1</td></tr></tbody></table>",
        ),
        (f"fn.fnSort({ROWS},[{{v:{{direction:'desc'}}}},'n']).map(r => r.n)", ["Ab", "a", "b"]),
        ("fn.fnSort(['b','C','a'],{'':{ignoreCase:true}})", ["a", "b", "C"]),
        ("fn.fnCidr('10.1.2.3','255.255.254.0').lastAddress", "10.1.3.254"),
        ("fn.fnCidr('10.1.2.3',24).contains('10.1.3.0')", False),
        (
            "fn.fnTime('2030-01-31').add(1,'month').endOf('day')"
            ".format('ddd D MMM YYYY [at] HH:mm')",
            "Thu 28 Feb 2030 at 23:59",
        ),
        ("fn.fnTime('2030-03-01').diff('2030-01-02','months')", 1),
        (
            "new Date(2030,0,5).toLocaleString('default',{month:'short'})"
            " + (1234.5).toLocaleString()",
            "Jan1,234.5",
        ),
        ("fn.fnJq(1610612736,'fn2GB|fnRound0')", 2),
        ("fn.fnJq({a:{b:1}},'[leaf_paths]')", [["a", "b"]]),
        ("fn.fnJq([],'.[]')", ""),
        ('fn.fnJq(1,\'$ENV|keys-["TZ","LC_CTYPE"]\')', []),
        ("fn.fnJq($(deep),'$(FILTER)')", 2),
        ("fn.fnJq({\"it's\":1},'.$(name)')", 1),
        ("fn.fnReadYamlFile('$(BASE)/$(name).yml','.k')", [1, 2]),
        ("fn.fnCopy(fn.fnJq(fn.fnReadJsonFile('$(BASE)/$(name).yml'),'.k')).length", 2),
        ("fn.fnLs('dir',{regex:/txt$/})", ["a.txt"]),
        ("fn.fnDnsResolve('host.test','A')", ["192.0.2.1"]),
        ("fn.fnRestBasic('get','http://a.test/big','','','.id')", "12345678901234567890"),
        ("fn.fnRestJwt('delete','http://a.test/auth','','t0ken')", ["DELETE", len("Bearer t0ken")]),
        (
            "fn.fnRestJwtSecure('get','http://a.test/auth','','C','','',false,'T')",
            ["GET", len("T C-password")],
        ),
        (
            "fn.fnRestAdvanced('get','http://a.test/auth','',{a:'username(C):password(C)'},'','',false,true)",
            {"data": ["GET", len("robot:C-password")], "response_headers": {"etag": "1"}},
        ),
        (
            "fn.fnParseHtmlWithRegex('http://a.test/page','<a>(?<n>.)').map(m => m.namedGroups.n)",
            ["1", "2"],
        ),
        ("fn.fnCredentials('unknown','C').user", "robot"),
        ("fnc.double($(n))", -10),
    ],
)
def test_expressions_and_helpers(form_resolver, expression, expected):
    resolution = form_resolver(
        build_expression_field("x", expression),
        build_field("n", "number", default=-5),
        build_field("name", default="it's"),
        build_field("vol", "enum", values=[{"id": 7, "name": "v1"}], default=7),
        build_expression_field("deep", "{a: [0, {b: 1}]}"),
        build_expression_field("nothing", "null"),
        constants={"BASE": "/data", "FILTER": ".a|length"},
        lookups=FakeLookups(LOOKUPS),
    )
    entry = resolution.build_report()["fields"][0]
    assert (entry.get("error"), entry.get("value")) == (None, expected)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("for (;;) try { for (;;); } catch {}", "time limit of 1 s"),
        ("fn.fnJq(1,'def f: f; f')", "limit"),
        ("new Uint8Array(2 ** 30).length", "out of memory"),
        ("(function f() { return f() + 1 })()", "stack"),
        ("eval('$(x)')", "eval is not defined"),
        ("(() => 1).constructor('$(x)')()", "cannot make code"),
        ("1 +", "SyntaxError"),
        ("fn.fnJq(1,'$(x)')", "cannot start with a field's value"),
        ("fn.fnJq(1,'.[')", "the jq filter failed"),
        ("fn.fnRestBasic('get','http://a.test/$(x)/b')", "cannot be . or .."),
        ("fn.fnReadYamlFile('data/$(x)/b')", "cannot contain a .. segment"),
        ("fn.fnRestAdvanced('get','http://a.test','',{a:'$(y)'})", "name a credential"),
        ("fn.fnRestBasic('get','http://a.test','','unknown')", "no such credential: unknown"),
        ("fn.fnNothing()", "no helper fn.fnNothing"),
        ("for (;;) fn.fnSort([])", "at most 100 helpers"),
    ],
)
def test_evaluation_error_affects_only_its_field(form_resolver, expression, cause):
    input_fields = build_field("x", default=".."), build_field("y", default="password(C)")
    resolution = form_resolver(
        build_expression_field("bad", expression),
        build_expression_field("good", "1 + 1"),
        *input_fields,
    )
    assert cause in resolution.build_report()["fields"][0]["error"]
    is_lookup = expression.startswith(("fn.fnRest", "fn.fnRead", "fn.fnNothing"))
    assert resolution.validation.invalid == (["bad"] if is_lookup else [])
    assert resolution.is_complete is not is_lookup and resolution.extravars["good"] == 2


def test_no_state_persists_between_expressions_or_callers(form_resolver):
    form_resolver(build_expression_field("a", "Array.prototype.left = 1"))
    resolution = form_resolver(
        build_expression_field("a", "var left = 1; [].left ?? 0"),
        build_expression_field("b", "$(a) + typeof left + typeof fn", runLocal=True),
    )
    assert resolution.extravars["b"] == "0undefinedundefined"
