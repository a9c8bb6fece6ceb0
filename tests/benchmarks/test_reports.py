"""A report's verdicts, table and exit status follow from its samples."""

import pytest

from benchmarks.harness.figures import Figure, Series, Target, rounded
from benchmarks.harness.report import Report
from benchmarks.harness.timing import turns
from benchmarks.side_by_side.work import FULL


def figure(*targets):
    return Figure("k", "Title", "ms", {"ours": [1, 2, 90], "theirs": [8]}, list(targets))


@pytest.mark.parametrize(
    ("target", "missed"),
    [
        (Target("at most", 0.25, "theirs"), False),
        (Target("at most", 0.24, "theirs"), True),
        (Target("at least", 0.25, "theirs"), False),
        (Target("at least", 0.26, "theirs"), True),
        (Target("at most", 2), False),
        (Target("at least", 3), True),
    ],
)
def test_the_median_decides_the_verdict_and_the_exit_status(target, missed, tmp_path, capsys):
    assert Report("r", {}, [figure(target)]).finish(tmp_path / "r.json") == missed
    assert f"{target}: {'MISSED' if missed else 'met'} |" in capsys.readouterr().out


def test_a_peer_that_was_left_out_gives_no_verdict():
    report = Report("r", {}, [figure(Target("at least", 10, "absent"))])
    assert not report.figures[0].missed
    assert report.table().splitlines()[2:] == [
        "| Title | ours | 2 ms | 1 to 90 | 3 |  |  |",
        "|  | theirs | 8 ms |  | 1 | 0.250 |  |",
    ]


def test_a_saved_report_opens_whole(tmp_path):
    series = Series("s", "Memory", "seconds", "MiB", {"ours": [[0, 1.5]]})
    report = Report("r", {"cores": "2"}, [figure(Target("at most", 1, "theirs"))], [series])
    report.save(tmp_path / "r.json")
    assert Report.load(tmp_path / "r.json") == report


def test_numbers_keep_three_digits():
    values = (12345.6, 99.96, 1.234, 0.0001234, -0.5, 0)
    assert list(map(rounded, values)) == ["12,346", "100", "1.23", "0.000123", "-0.500", "0"]


def test_each_side_goes_first_in_turn():
    assert "".join(turns("abc", 3)) == "abcbcacab"


def test_a_slow_run_gives_up_rounds_but_keeps_three():
    assert FULL.allows_another_round(4, elapsed=650)
    assert not FULL.allows_another_round(4, elapsed=750)
    assert FULL.allows_another_round(2, elapsed=600)
