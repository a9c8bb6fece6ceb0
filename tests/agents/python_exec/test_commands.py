"""Shell commands in a session, and what python-exec refuses with no supervisor."""

import pytest

from par_worker import CallError
from tests.agents.python_exec.harness import Session, open_agent


def test_a_command_shares_the_sessions_files_and_reports_its_status(session):
    session.run("import os; x = 1; os.chdir(os.environ['TMPDIR'])")
    command = "cat in; echo err >&2; echo made > out; exit 3"
    answer = session.call("run_command", command=command, files={"in": "given"})
    assert (answer["success"], answer["exit_code"], answer["error_type"]) == (False, 3, None)
    assert (answer["stdout"], answer["stderr"]) == ("given", "err\n")
    assert answer["files"] == {"out": "made\n"}
    assert session.call("run_command", command="python -c 'import pytest'")["exit_code"] == 0
    assert session.value("x") == 1


def test_a_command_is_stopped_at_its_timeout(session):
    answer = session.call("run_command", command="sleep 1000; true", timeout=0.2)
    assert (answer["success"], answer["exit_code"]) == (False, None)
    assert answer["error_type"] == "TimeoutError"
    assert session.call("run_command", command="true")["success"]


def test_an_environment_needs_a_supervisor(session):
    with pytest.raises(CallError, match="Only a supervisor installs") as refusal:
        session.run("1", dependencies=["six"])
    assert refusal.value.code == "install_unavailable"
    assert session.value("1") == 1


def test_the_direct_executor_refuses_commands_and_environments():
    with open_agent(executor="direct") as agent:
        with pytest.raises(CallError, match="runs no commands"):
            Session(agent).call("run_command", command="true")
        with pytest.raises(CallError, match="need the `subprocess` executor") as refusal:
            Session(agent).run("1", project=True)
        assert refusal.value.code == "install_unavailable"
