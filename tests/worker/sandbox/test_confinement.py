"""Every claim of docs/isolation.md, each against an unconfined control."""

import errno

import pytest

from par_worker.sandbox import support
from par_worker.sandbox.landlock import SCOPES_ABI
from tests.worker.sandbox import forbidden, ordinary, outbound, serving
from tests.worker.sandbox.scene import USERS, outcomes, trials_of

ABI = support().landlock_abi
OLDER_ABIS = [1, 3, 5, 8]
each_user = pytest.mark.parametrize("user", USERS)


def each_trial(module):
    return pytest.mark.parametrize("name", trials_of(module))


def refused(outcome):
    return outcome in errno.errorcode.values()


def rests_on(module, name, what, default):
    return getattr(trials_of(module)[name], what, default)


def check_control(module, name, control):
    if control != "ok" and rests_on(module, name, "optional", False):
        pytest.skip(f"This machine refuses it even unconfined: {control}")
    assert control == "ok"


def got_through(results):
    assert all(outcome == "ok" or refused(outcome) for outcome in results.values()), results
    return {name for name, outcome in results.items() if outcome == "ok"}


def past_abi(module, abi):
    return {name for name in trials_of(module) if rests_on(module, name, "abi", 1) > abi}


def needing_broker(module):
    return {name for name in trials_of(module) if rests_on(module, name, "broker", False)}


@each_user
@each_trial(forbidden)
def test_a_confined_process_cannot(name, user):
    check_control(forbidden, name, outcomes(forbidden, user, "open")[name])
    assert refused(outcome := outcomes(forbidden, user, "confined")[name]), outcome


@each_user
@each_trial(outbound)
def test_only_with_the_network_can_it(name, user):
    check_control(outbound, name, outcomes(outbound, user, "confined")[name])
    outcome = outcomes(outbound, user, "offline")[name]
    assert outcome == "ok" if name in past_abi(outbound, ABI) else refused(outcome), outcome


@each_user
@each_trial(ordinary)
def test_a_confined_process_can(name, user):
    assert outcomes(ordinary, user, "offline")[name] == "ok"


@each_user
@pytest.mark.parametrize(
    "name", ["serve_grpc_on_a_port", "call_a_peer_over_grpc", "serve_http_with_uvicorn"]
)
def test_without_the_network_it_can_still(name, user):
    assert outcomes(serving, user, "offline")[name] == "ok"


@each_user
def test_with_the_network_it_resolves_names_and_verifies_tls(user):
    assert outcomes(serving, user, "confined")["resolve_a_name_and_verify_tls"] == "ok"


@each_user
def test_without_a_broker_modes_and_times_stay_as_they_are_and_the_rest_holds(user):
    results = outcomes(ordinary, user, "no-broker")
    assert {name for name in results if results[name] != "ok"} == needing_broker(ordinary)
    open_signals = needing_broker(forbidden) if ABI < SCOPES_ABI else set()
    results = outcomes(forbidden, user, "no-broker")
    assert got_through(results) == past_abi(forbidden, ABI) | open_signals


@pytest.mark.parametrize(
    ("user", "abi"),
    [
        pytest.param(user, abi, marks=[] if abi == 5 else [pytest.mark.heavy])
        for user in USERS
        for abi in OLDER_ABIS
    ],
)
def test_an_older_kernel_loses_exactly_what_is_documented(user, abi):
    cap, abi = f"landlock>{abi}", min(abi, ABI)
    assert got_through(outcomes(forbidden, user, "confined", cap)) == set()
    assert got_through(outcomes(outbound, user, "offline", cap)) == past_abi(outbound, abi)
    results = outcomes(ordinary, user, "offline", cap)
    failed = {name: outcome for name, outcome in results.items() if outcome != "ok"}
    assert failed.keys() == past_abi(ordinary, abi), failed


@pytest.mark.heavy
@each_user
@pytest.mark.parametrize("abi", sorted(set(range(1, 10)) - set(OLDER_ABIS)))
def test_the_abis_between_those_give_no_network_either(user, abi):
    results = outcomes(outbound, user, "offline", f"landlock>{abi}")
    assert got_through(results) == past_abi(outbound, min(abi, ABI))


def test_each_feature_does_its_part_without_the_other():
    only_seccomp = outcomes(forbidden, USERS[0], "confined", "landlock")
    assert only_seccomp["read_a_file_elsewhere"] == "ok"
    assert only_seccomp["chmod_elsewhere"] == "EPERM"
    assert only_seccomp["signal_the_process_of_the_supervisor"] == "EPERM"
    only_landlock = outcomes(forbidden, USERS[0], "confined", "seccomp")
    assert only_landlock["read_a_file_elsewhere"] == "EACCES"
    assert only_landlock["chmod_elsewhere"] == "ok"
