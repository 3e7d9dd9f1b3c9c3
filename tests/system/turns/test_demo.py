def test_demo_runs_a_turn_and_states_that_its_model_is_scripted(start_up):
    section = start_up("--demo").output.split("A whole turn for Ada\n")[1].split("\n\n")[0]
    assert "a scripted stand-in" in section
    assert "Still open: Desk lamp." in section
    assert "0, in 2 requests" in section
