import re

from par_supervisor.agents.states import TRANSITIONS, Event, RestartBudget, State, next_state
from par_wire.backoff import restart_delay
from tests.support.supervisor import REPO


def test_an_event_left_over_from_an_earlier_run_changes_nothing():
    for state in (State.STOPPED, State.FAILED, State.IDLE):
        for event in (Event.INSTALL, Event.LOST, Event.WAIT, Event.GIVE_UP, Event.IDLE):
            assert next_state(state, event) is state


def test_the_manual_shows_the_table():
    manual = (REPO / "docs/operating.md").read_text()
    rows = re.findall(r"^\| [^|`]+ \| ((?:`\w+`,? ?)+|Any) \| `(\w+)` \|$", manual, re.MULTILINE)
    shown = [(set(re.findall(r"`(\w+)`", left) or State), right) for left, right in rows]
    assert shown == list(TRANSITIONS.values())


def test_the_first_restart_is_immediate_and_later_ones_double_with_jitter_up_to_a_cap():
    assert restart_delay(1, 10) == 0
    for failures, longest in [(2, 0.1), (3, 0.2), (4, 0.4), (9, 10), (10_000, 10)]:
        delays = {restart_delay(failures, 10) for _ in range(50)}
        assert len(delays) > 40
        assert all(longest / 2 <= delay <= longest for delay in delays)


def test_the_budget_counts_only_restarts_within_its_window():
    budget = RestartBudget(2, 60)
    assert [budget.spend(now) for now in (0, 10, 65, 71, 72)] == [True, True, True, True, False]
