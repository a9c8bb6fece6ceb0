"""A request's traceback is picked out of a log that others write to as well."""

from par_supervisor.core.tracebacks import find_traceback

LOG = """\
T1 [7] ERROR The export f failed (request a)
T1 [7] Traceback (most recent call last):
T1 [7]   File "old.py", line 1, in f
T1 [7] KeyError: 1
T2 [7] [request a] ERROR The export f failed (request a)
T2 [7] [request a] Traceback (most recent call last):
T2 [8] another worker
T2 [7] [request a]   File "main.py", line 2, in f
T3 [7] [request a]     1 / 0
T3 [7] [request a] ZeroDivisionError: division by zero
T3 [7] printed by another call
T3 [7] ERROR The export f failed (request ab)
T3 [7] Traceback (most recent call last):
T3 [7]   File "other.py", line 3, in f
T3 [7] OSError
"""


def test_it_is_the_latest_of_that_request_and_nothing_else():
    assert find_traceback(LOG, "a").splitlines() == [
        "Traceback (most recent call last):",
        '  File "main.py", line 2, in f',
        "    1 / 0",
        "ZeroDivisionError: division by zero",
    ]
    assert find_traceback(LOG, "ab").endswith("line 3, in f\nOSError")
    assert find_traceback(LOG, "b") == ""
