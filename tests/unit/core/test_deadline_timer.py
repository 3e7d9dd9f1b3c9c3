import random

import pytest

from sidelane_core import deadline_timer


class FakeLoop:
    """An event loop with at most one timer, and a clock that `advance_clock` moves."""

    def __init__(self):
        self.now, self.timer, self.timer_count = 0, None, 0

    def call_later(self, seconds, callback, context):
        assert self.timer is None
        self.timer, self.timer_count = (self.now + seconds, callback), self.timer_count + 1
        return self

    def cancel(self):
        self.timer = None

    def advance_clock(self):
        self.now += 1
        if self.timer and self.timer[0] <= self.now:
            (_, callback), self.timer = self.timer, None
            callback()


@pytest.fixture
def loop(monkeypatch):
    loop = FakeLoop()
    monkeypatch.setattr(deadline_timer, "monotonic", lambda: loop.now)
    return loop


@pytest.mark.parametrize("seed", range(20))
def test_callback_runs_exactly_at_the_current_deadline(loop, seed):
    generator, fired_at, expected, deadline = random.Random(seed), [], [], None
    timer = deadline_timer.DeadlineTimer(loop, lambda: fired_at.append(loop.now))
    for _ in range(500):
        choice = generator.random()
        if choice < 0.2:
            timer.set_timeout(seconds := generator.randint(1, 12))
            deadline = loop.now + seconds
        elif choice < 0.3:
            timer.clear_timeout()
            deadline = None
        loop.advance_clock()
        if loop.now == deadline:
            expected.append(deadline)
    assert expected and fired_at == expected


def test_later_deadlines_reuse_the_timer(loop):
    timer = deadline_timer.DeadlineTimer(loop, pytest.fail)
    for _ in range(20):
        timer.set_timeout(30)
        loop.advance_clock()
        timer.clear_timeout()
    assert loop.timer_count == 1


def test_closed_timer_stays_cancelled(loop):
    timer = deadline_timer.DeadlineTimer(loop, pytest.fail)
    timer.set_timeout(5)
    timer.close()
    timer.set_timeout(1)
    assert loop.timer is None
