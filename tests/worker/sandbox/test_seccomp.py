"""The compiled filters, run by an interpreter: for aarch64, and for calls unsafe to try out."""

import errno
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from par_worker.sandbox import filters, syscalls
from par_worker.sandbox.seccomp import ALLOW, Argument, Rule, compile_filter, fail
from par_worker.sandbox.socket_filters import Sockets

ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
CALLS = ["open", "socket", "kill"]
X32_BIT = 0x40000000


def run(program, arch, number, *arguments):
    data = struct.pack("=IIQ6Q", number, arch, 0, *arguments, *[0] * (6 - len(arguments)))
    instructions = list(struct.iter_unpack("=HBBI", program))
    position = value = 0
    while True:
        code, if_true, if_false, operand = instructions[position]
        position += 1
        match code:
            case 0x20:
                (value,) = struct.unpack_from("=I", data, operand)
            case 0x54:
                value &= operand
            case 0x15:
                position += if_true if value == operand else if_false
            case 0x25:
                position += if_true if value > operand else if_false
            case _:
                assert code == 0x06
                return operand


def holds(test, arguments):
    return (arguments[test.position] >> 32 * test.high_half) & test.mask == test.value


small = st.integers(0, 3)
conditions = st.builds(Argument, small, small, st.sampled_from([1, 3, 0xFFFFFFFF]), st.booleans())
rules = st.builds(
    Rule, st.sampled_from(CALLS), small.map(fail), st.lists(conditions, max_size=3).map(tuple)
)
words = st.builds(lambda high, low: high << 32 | low, small, small)


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(st.lists(rules, max_size=8), st.sampled_from(list(ARCH)), st.tuples(*[words] * 4))
def test_the_first_matching_rule_decides(rules, machine, arguments):
    program = compile_filter(rules, machine)
    for call in CALLS:
        if (number := syscalls.number(call, machine)) is not None:
            matching = [
                rule.action
                for rule in rules
                if rule.call == call and all(holds(test, arguments) for test in rule.conditions)
            ]
            assert run(program, ARCH[machine], number, *arguments) == (*matching, ALLOW)[0]


@pytest.mark.parametrize("machine", ARCH)
def test_other_abis_have_no_calls(machine):
    program = compile_filter([], machine)
    assert run(program, ARCH[machine], 39) == ALLOW
    assert run(program, ARCH[machine], 39 | X32_BIT) == fail(errno.ENOSYS)
    for other in {0x40000003, 0x40000028, *ARCH.values()} - {ARCH[machine]}:
        assert run(program, other, 39) == fail(errno.ENOSYS)


@pytest.mark.parametrize(
    ("call", "arguments", "error"),
    [
        ("kill", (2**64 - 1, 9), errno.EPERM),
        ("kill", (2**32 - 1, 9), errno.EPERM),
        ("setpriority", (2, 0, 19), errno.EPERM),  # every process of this user
        ("ioprio_set", (3, 0, 0), errno.EPERM),
        ("prlimit64", (0, 10, 1 << 32), errno.EPERM),  # a pointer whose low half is zero
        ("ioctl", (0, 0x5412), errno.EPERM),  # TIOCSTI
        ("ioctl", (0, 1 << 32 | 0x5412), errno.EPERM),
        ("socket", (40, 1), errno.EACCES),  # AF_VSOCK
        ("socket", (38, 5), errno.EACCES),  # AF_ALG
        *[(call, (), errno.EPERM) for call in ("bpf", "syslog", "perf_event_open", "setns")],
    ],
)
def test_refused_even_with_the_network(call, arguments, error):
    program = filters.confinement_filter(11, Sockets(network=True), True)
    assert run(program, ARCH[syscalls.MACHINE], syscalls.number(call), *arguments) == fail(error)
