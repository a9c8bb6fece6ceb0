import pytest

from par_supervisor.core.causes import cause_of

FRAMES = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    g()\n    ^^^\n'


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (
            f"{FRAMES}KeyError: 'a'\n\nDuring handling:\n\n{FRAMES}shop.Closed: late",
            "shop.Closed: late",
        ),
        (f"{FRAMES}ValueError: one\ntwo\nGoodbye", "ValueError: one"),
        (
            "/a.js:1\nthrow x\n\nTypeError: x is not y\n    at f (/a.js:1)\n\nNode.js v20",
            "TypeError: x is not y",
        ),
        ("No Error here\nErrors: 0", "The worker exited."),
    ],
)
def test_the_cause_is_the_last_exception(output, cause):
    assert cause_of(f"The worker exited. Its last output:\n{output}") == cause


def test_a_worker_that_was_killed_did_not_die_of_an_earlier_exception():
    killed = "The worker was killed by SIGKILL."
    assert cause_of(f"{killed} Its last output:\n{FRAMES}KeyError: 'a'") == killed
