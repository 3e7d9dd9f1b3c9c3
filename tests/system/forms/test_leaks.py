from tests.harness.forms import (
    build_expression_field,
    build_field,
    build_subform,
    call_form_tool,
    make_unique_name,
)


def test_no_password_is_returned_or_stored(admin, add_form, upstream, leaks):
    field_password, row_password, credential_password, user_password = (
        leaks.create_canary(n) for n in ("typed", "row", "stored", "user")
    )
    credential_name, row = (
        make_unique_name("login"),
        build_subform(make_unique_name("row"), build_field("pw", "password")),
    )
    responses = [
        admin.post(
            "/users", json={"username": make_unique_name("ann"), "password": user_password}
        ).json(),
        admin.post(
            "/credentials",
            json={"name": credential_name, "user": "u", "password": credential_password},
        ).json(),
        admin.get("/credentials").json(),
    ]
    name = add_form(
        build_field("pw", "password"),
        build_field("rows", "list", subform=row["name"]),
        build_expression_field("dsn", "'db://u:$(pw)@host'"),
        build_expression_field("broken", "JSON.parse($(pw))"),
        build_expression_field("broken_jq", "fn.fnJq($(pw), '.a')"),
        build_expression_field("record", f"fn.fnCredentials('{credential_name}')"),
        build_expression_field(
            "echo", f"fn.fnRestBasic('post','{upstream.url}/',{{a: $(pw)}},'{credential_name}')"
        ),
        subforms=[row],
    )

    def compute_hash(password):
        values = {"pw": password, "rows": [{"pw": row_password}]}
        responses.append(call_form_tool(admin, "resolve_field", form=name, values=values))
        return responses[-1]["payloadHash"]

    assert (
        compute_hash(field_password)
        == compute_hash(field_password)
        != compute_hash(field_password + "x")
    )
    assert responses[-1]["modeledExtravars"]["dsn"] == "db://u:[secret]@host"
    assert upstream.requests[0].json() == {"a": field_password}
    responses.append(call_form_tool(admin, "resolve_field", form=name, values=field_password))
    leaks.assert_no_leaks(also={"responses": responses})
