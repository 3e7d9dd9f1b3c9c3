from tests.harness.fakes.provider_responses import ScriptedResponse


def test_incomplete_response_proposes_no_form(operator, add_form, start_model):
    tool_calls = [("show_for_approval", {"form": add_form(enableForChat=True)})]
    model = start_model(
        ScriptedResponse("Here is", tool_calls, is_truncated=True),
        ScriptedResponse("Here is", tool_calls, stop_reason="abort"),
    )
    body = {"model": model.name, "message": "Please do it."}

    response_body = operator.post("/chat", json=body).json()
    assert (
        response_body["text"] == "Here is\n\nThe model's reply is incomplete (max_output_tokens)."
    )
    assert response_body["proposal"] is None
    assert operator.post("/chat", json=body).status_code == 502
