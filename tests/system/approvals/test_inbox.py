"""The console reads the inbox and an open approval every few seconds."""


def test_repeated_reads_decrypt_an_approval_once(scenario, stack, wait_until):
    def count_decryptions(approval_id):
        return sum(
            event["type"] == "sidelane.secrets.opened" and approval_id in event["data"]["names"]
            for event in stack.list_events()
        )

    first_id = scenario.hold()
    for _ in range(5):
        assert scenario.list_pending() == [scenario.get_approval(first_id)]
    second_id = scenario.hold(arguments={"amount": 7})

    assert scenario.list_pending()[0]["arguments"] == {"amount": 7}
    wait_until(lambda: count_decryptions(second_id))
    assert count_decryptions(first_id) == 1
