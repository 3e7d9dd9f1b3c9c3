"""Query fields, on real PostgreSQL, MySQL and MongoDB servers."""

from datetime import UTC, datetime
from urllib.parse import urlsplit

import pytest
from hypothesis import HealthCheck, given, settings
from pymongo import MongoClient

from tests.harness import databases
from tests.harness.forms import (
    build_field,
    build_special_text_strategy,
    call_form_tool,
    get_fields_by_name,
    make_unique_name,
)

seeded_settings = settings(
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def create_credential(stack, **fields):
    name = make_unique_name("db")
    response = stack.create_client().post("/credentials", json={"name": name, **fields})
    assert response.status_code == 201, response.text
    return name


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=pytest.mark.databases) for name in ("postgres", "mysql")],
)
def sql_server(request):
    with getattr(databases, f"start_{request.param}")() as (credential, connection):
        cursor = connection.cursor()
        cursor.execute("create table vols (id bigint, name text, gb decimal(9,2), made date)")
        cursor.execute(
            "insert into vols values (1, 'één', 200, '2030-01-02'), (2, 'it''s', 0.25, null),"
            " (9007199254740993, '50%: full', 1, null)"
        )
        connection.commit()
        yield credential


@pytest.fixture(scope="module")
def sql_credential(stack, sql_server):
    return create_credential(stack, **sql_server)


@pytest.fixture(scope="module")
def mongo_inventory(stack, servers):
    database = make_unique_name("inventory")
    with MongoClient(servers.mongo_url) as client:
        created_at = datetime(2030, 1, 2, tzinfo=UTC)
        client[database].vols.insert_many(
            [{"_id": 1, "name": "a", "made": created_at}, {"name": "b"}]
        )
        url = urlsplit(servers.mongo_url)
        credential = {"host": url.hostname, "port": url.port}
        credential |= {"user": url.username, "password": url.password}
        yield create_credential(stack, db_type="mongodb", **credential), client[database]
        client.drop_database(database)


@pytest.fixture
def query_form_factory(admin, add_form):
    """A factory that adds a form of query fields and returns a function `x` -> their entries."""

    def create_form(database, *texts, **properties):
        fields = [
            build_field(f"q{n}", "expression", query=text, dbConfig=database, **properties)
            for n, text in enumerate(texts)
        ]
        name = add_form(build_field("x", "expression", editable=True), *fields)
        return lambda x=None: call_form_tool(admin, "resolve_field", form=name, values={"x": x})[
            "fields"
        ][1:]

    return create_form


def test_rows_become_options(admin, add_form, sql_credential):
    query = "select id, name, gb, made from vols where name <> 'a:b%' order by id"
    name = add_form(
        build_field(
            "vol", "query", query=query, dbConfig={"name": sql_credential}, valueColumn="gb"
        )
    )
    report = call_form_tool(admin, "resolve_field", form=name, values={"vol": "it's"})
    assert get_fields_by_name(report)["vol"]["options"] == [
        {"id": 1, "name": "één", "gb": 200, "made": "2030-01-02"},
        {"id": 2, "name": "it's", "gb": 0.25, "made": None},
        {"id": "9007199254740993", "name": "50%: full", "gb": 1, "made": None},
    ]
    assert report["modeledExtravars"] == {"vol": 0.25}


def test_rows_of_several_databases_are_concatenated_and_filtered(
    query_form_factory, sql_credential
):
    [entry] = query_form_factory(
        [sql_credential, sql_credential],
        "select id from vols where id < 3 order by id",
        jq="map(.id)",
    )()
    assert entry["value"] == [1, 2, 1, 2]


def test_values_cannot_inject_sql(query_form_factory, sql_credential, sql_server):
    dialect_queries = {
        "postgres": "select $$'$$ as q, E'\\'$(x)'::text as v",
        "mysql": "select 1 as `'` # it's\n, \"\\'$(x)\" as v",
    }
    resolve = query_form_factory(
        sql_credential,
        "select '$(x)' as v",
        "select /* it's */ 'it''s $(x)%' as v -- '$(x)'\n",
        dialect_queries[sql_server["db_type"]],
        "select count(*) as v from vols where name = '$(x)'",
    )

    @seeded_settings
    @given(build_special_text_strategy().filter(lambda text: "\0" not in text))
    def assert_round_trip(text):
        values = [entry["value"][0]["v"] for entry in resolve(text)]
        assert values == [text, f"it's {text}%", f"'{text}", 0]

    assert_round_trip()


@pytest.mark.parametrize(
    ("query", "value", "expected"),
    [
        ("select 5-$(x) as v", -3, 8),
        ("select $(x) as v from vols where id = '2'", "vols.name", "it's"),
        ("select count(*) as v from vols where id in ($(x))", [1, 2], 2),
        ("select name as v from vols where id = $(x)", "1 or 1=1", "outside quotes"),
        ("select name as v from vols where id in ($(x))", ["1) or (1=1"], "outside quotes"),
        ("select nothing from vols", 1, "the query failed: "),
    ],
)
def test_unquoted_placeholder_accepts_only_numbers_and_identifiers(
    query_form_factory, sql_credential, query, value, expected
):
    [entry] = query_form_factory(sql_credential, query)(value)
    assert expected in entry["error"] if "error" in entry else entry["value"] == [{"v": expected}]


def test_query_is_never_committed(query_form_factory, sql_credential):
    assert query_form_factory(sql_credential, "delete from vols")()[0]["status"] == "error"
    assert query_form_factory(sql_credential, "select count(*) as n from vols")()[0]["value"] == [
        {"n": 3}
    ]


def test_a_failed_login_names_the_credential(stack, query_form_factory, sql_server):
    credential_name = create_credential(stack, **sql_server | {"password": "not-the-password"})
    [entry] = query_form_factory(credential_name, "select 1")()
    assert credential_name in entry["error"] and "not-the-password" not in entry["error"]


# Resolves to 127.0.0.1, but is a host name to Sidelane, so it counts as remote.
REMOTE_HOST = "127.1"


def test_a_remote_sql_server_requires_verified_tls_by_default(
    stack, query_form_factory, sql_server
):
    remote = sql_server | {"host": REMOTE_HOST}
    [entry] = query_form_factory(create_credential(stack, **remote), "select 1 as n")()
    assert "secure: false" in entry["error"]
    [entry] = query_form_factory(
        create_credential(stack, **remote, secure=False), "select 1 as n"
    )()
    assert entry["value"] == [{"n": 1}]


def test_a_remote_mongodb_server_requires_verified_tls_by_default(
    stack, admin, query_form_factory, mongo_inventory
):
    name, database = mongo_inventory
    port = admin.get(f"/credentials/{name}").json()["port"]
    remote = create_credential(stack, db_type="mongodb", host=REMOTE_HOST, port=port)
    [entry] = query_form_factory(remote, f"{database.name}~vols~{{}}")()
    assert "secure: false" in entry["error"]


def test_a_missing_driver_is_named(stack, query_form_factory):
    [entry] = query_form_factory(
        create_credential(stack, db_type="nosuchdb", host="127.0.0.1"), "select 1"
    )()
    assert entry["error"] == "no driver for nosuchdb databases is installed"


def test_driver_without_tls_support_rejects_secure(stack, query_form_factory):
    credential = create_credential(stack, db_type="sqlite", host="127.0.0.1", secure=True)
    [entry] = query_form_factory(credential, "select 1")()
    assert entry["error"].startswith("secure works for")


def test_mongodb_documents_become_rows(query_form_factory, mongo_inventory):
    credential, database = mongo_inventory
    all_documents, filtered = query_form_factory(
        credential, f"{database.name}~vols~{{}}", f'{database.name}~vols~{{"_id": $(x)}}'
    )(1)
    assert len(all_documents["value"][1]["_id"]) == 24
    assert filtered["value"] == [{"_id": 1, "name": "a", "made": "2030-01-02T00:00:00+00:00"}]


def test_values_cannot_inject_into_a_mongodb_filter(query_form_factory, mongo_inventory):
    credential, database = mongo_inventory
    filters = ('{"name": "$(x)"}', '{"name": $(x)}', '{"name": {"$in": ["$(x)"]}}')
    resolve = query_form_factory(credential, *(f"{database.name}~texts~{text}" for text in filters))

    @seeded_settings
    @given(build_special_text_strategy())
    def assert_round_trip(text):
        database.texts.update_one({"name": text}, {"$set": {"name": text}}, upsert=True)
        assert [[row["name"] for row in entry["value"]] for entry in resolve(text)] == [[text]] * 3

    assert_round_trip()


@pytest.mark.parametrize(
    ("query_filter", "value", "cause"),
    [
        ('{"name": $(x)}', {"$ne": ""}, "operator"),
        ('{"name": {"$(x)": ""}}', "$ne", "cannot start with $"),
        ('{"name": {$(x): ""}}', "$ne", "cannot start with $"),
        ('{"$expr": {"$eq": ["$name", "$(x)"]}}', "$name", "cannot start with $"),
        ('{"$where": "this.name == $(x)"}', "1", "JavaScript"),
        ("{name}", "", "not a JSON object"),
    ],
)
def test_a_value_cannot_become_a_mongodb_operator(
    query_form_factory, mongo_inventory, query_filter, value, cause
):
    credential, database = mongo_inventory
    assert (
        cause
        in query_form_factory(credential, f"{database.name}~vols~{query_filter}")(value)[0]["error"]
    )
