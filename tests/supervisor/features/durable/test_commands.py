"""Durable runs from the command line."""

import re

import pytest

from tests.support.durable import output

pytestmark = pytest.mark.heavy


def test_a_question_is_shown_and_answered_by_an_approver(sup):
    def printed(*arguments, **options):
        finished = sup.cli(*arguments, **options)
        assert finished.returncode == 0, finished.stderr
        return finished.stdout

    boss = {"PAR_TOKEN": printed("token", "create", "manager", "--approve", "shop").strip()}
    assert "shop; approves shop" in printed("token", "list")
    called = printed("call", "shop", "refund", '{"by": "approver"}')
    run = re.search(r"runs answer (run_\w+) JSON", called)[1]
    shown = printed("runs", "show", run, "--follow")
    assert re.search(r"look-up +succeeded .* 40\n", shown)
    assert 'Waiting for an approver to answer "approve":\n  Refund 40?' in shown
    assert run in printed("runs", "list", "--state", "waiting", env=boss)
    assert "Refund 40?" in printed("runs", "show", run, "-f", env=boss)
    assert "Quote it for the shell" in sup.cli("runs", "answer", run, "yes", env=boss).stderr
    assert "does not fit" in sup.cli("runs", "answer", run, "1", env=boss).stderr
    assert "waiting" in printed("runs", "move", run)
    printed("runs", "answer", run, "false", "--name", "approve", "--wait", env=boss)
    assert re.search(
        r"approve +succeeded .* false, from token:manager", printed("runs", "show", run, "-f")
    )


def test_questions_of_one_name_are_answered_by_the_commands_that_are_shown(sup):
    called = sup.cli("call", "shop", "jury", '{"by": ["caller", "caller"]}').stdout
    hints = re.findall(r"runs answer (run_\w+) JSON (.*)", called)
    for vote, (run, options) in enumerate(hints):
        assert sup.cli("runs", "answer", run, str(vote), *options.split()).stderr == ""
    assert output(sup, run) == [0, 1]
