"""The access policy alone, as tables."""

from types import SimpleNamespace

import pytest

from par_supervisor.agents.rights import Rights
from par_supervisor.auth.policy import Policy
from par_supervisor.store.tokens import Scope
from par_wire.errors import AgentError
from par_wire.tickets import Caller

TRIAL = "par-trial-" + "0" * 32
URL = "https://agent.example"


def agent(anonymous=False, calls=(), network=True):
    callers = {"token:one", "token:gone", "token:foreign"}
    return SimpleNamespace(rights=Rights(anonymous, calls, network, {"hidden"}, callers))


def policy(open_mode=False, in_pod=False):
    scopes = {
        "admin": Scope(admin=True),
        "token:all": Scope(),
        "token:one": Scope(agents=frozenset({"one"})),
    }
    agents = {
        "one": agent(calls=("two",)),
        "two": agent(network=False),
        "any": agent(calls=("*",)),
        "public": agent(anonymous=True),
        TRIAL: agent(anonymous=True),
    }
    tokens = SimpleNamespace(scopes=scopes, revoked={"token:gone"}, expired=set())
    return Policy(tokens, agents, open_mode=open_mode, in_pod=in_pod)


def status(check, *arguments):
    try:
        check(*arguments)
    except AgentError as refusal:
        return refusal.status
    return 200


NAMES = ("one", "two", "public", TRIAL, "absent")


@pytest.mark.parametrize(
    ("principal", "open_mode", "statuses"),
    [
        ("admin", False, (200, 200, 200, 200, 404)),
        ("token:all", False, (200, 200, 200, 403, 404)),
        ("token:one", False, (200, 403, 200, 403, 403)),
        ("token:one", True, (200, 403, 200, 403, 403)),
        ("token:gone", True, (401, 401, 401, 401, 401)),
        ("anonymous", False, (401, 401, 200, 401, 401)),
        ("anonymous", True, (200, 200, 200, 404, 404)),
    ],
)
def test_a_client_gets_the_same_answer_for_a_call_a_run_and_a_listing(
    principal, open_mode, statuses
):
    rules, starter = policy(open_mode), Caller(None, principal)
    assert tuple(status(rules.check_call, principal, name) for name in NAMES) == statuses
    allowed = {name for name, answer in zip(NAMES, statuses, strict=True) if answer == 200}
    assert {n for n in NAMES if status(rules.check_run, starter, n, "go", None) == 200} == allowed
    if allowed:
        assert set(rules.callable_agents(principal)) - {"any"} == allowed


@pytest.mark.parametrize(
    ("name", "principal", "callee", "answer"),
    [
        ("one", "token:one", "two", 200),
        ("one", "agent:one", "two", 200),
        ("one", "token:one", "any", 403),
        ("one", "token:all", "two", 403),  # It never called.
        ("one", "agent:two", "two", 403),
        ("one", "token:gone", "two", 403),
        ("one", "token:foreign", "two", 403),
        ("absent", "agent:absent", "two", 403),
        ("any", "agent:any", "two", 200),
        ("any", "agent:any", URL, 403),
        ("any", "agent:any", TRIAL, 404),
    ],
)
def test_an_agent_calls_what_it_lists_for_whoever_called_it(name, principal, callee, answer):
    assert status(policy().check_agent_call, name, principal, callee) == answer


def test_an_old_worker_gains_no_right_from_a_later_version():
    assert status(policy().check_agent_call, "any", "agent:any", "two", ["one"]) == 403


def test_a_pod_takes_another_pods_token_but_not_one_that_it_revoked():
    check = policy(in_pod=True).check_acting
    assert [status(check, "one", each) for each in ("token:foreign", "token:gone")] == [200, 403]


@pytest.mark.parametrize(
    ("sender", "open_mode", "callee", "statuses"),
    [
        (Caller(None, "admin"), False, "two", (200, 200)),
        (Caller(None, "token:one"), False, "one", (200, 403)),
        (Caller(None, "token:one"), False, "two", (403, 403)),
        (Caller("one", "agent:one"), False, "two", (200, 200)),
        (Caller("one", "agent:one"), False, "one", (200, 200)),
        (Caller("one", "agent:one"), False, "any", (403, 403)),
        (Caller("one", "agent:one"), True, "any", (200, 403)),
        (Caller("two", "agent:two"), True, "any", (403, 403)),
    ],
)
def test_a_message_is_judged_alike_when_published_and_when_delivered(
    sender, open_mode, callee, statuses
):
    rules, exports = policy(open_mode), ("go", "hidden")
    assert tuple(status(rules.check_delivery, sender, "t", callee, e) for e in exports) == statuses
    assert tuple(status(rules.check_run, sender, callee, e, "t") for e in exports) == statuses
