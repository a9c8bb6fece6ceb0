"""One way to fix each planted bug, as ReAct's tool calls and as mini-swe-agent's commands."""

import re
import shlex
from base64 import b64encode
from typing import NamedTuple

from tests.support.model_server import Say
from tests.support.real_projects import RealProject

# What a model would search for first, given the bug report.
SEARCHES = {
    "itsdangerous": "def unsign",
    "markdownify": "def convert_li",
    "humanize": "def naturalsize",
}


class Action(NamedTuple):
    thought: str
    tool: str
    arguments: dict[str, str]
    command: str


def request_for(project: RealProject) -> dict[str, object]:
    """The input of ReAct's `run`."""
    files = {
        path: content if isinstance(content, str) else {"base64": b64encode(content).decode()}
        for path, content in project.files().items()
    }
    return {"goal": project.task, "files": files}


def for_react(project: RealProject) -> list[Say]:
    return [Say(each.thought, [(each.tool, each.arguments)]) for each in _actions(project)]


def for_mini(project: RealProject) -> list[Say]:
    return [Say(each.thought, [("bash", {"command": each.command})]) for each in _actions(project)]


def _actions(project: RealProject) -> list[Action]:
    search, path = SEARCHES[project.name], project.path
    old, new = project.wrong.rstrip("\n"), project.right.rstrip("\n")
    reproduce, test = f"pytest -q -x {project.failing_tests}", project.test_command
    substitution = "s/{}/{}/".format(re.sub(r"[.*\[]", r"\\\g<0>", old), new)
    return [
        Action("I will find the code.", "grep", {"pattern": search}, f"grep -rnI '{search}' ."),
        Action("I will read it.", "read_file", {"path": path}, f"cat {path}"),
        Action("I will see the bug.", "run_command", {"command": reproduce}, reproduce),
        Action(
            "This line is wrong.",
            "edit_file",
            {"path": path, "old": old, "new": new},
            f"sed -i {shlex.quote(substitution)} {path}",
        ),
        Action("I will run all the tests.", "run_command", {"command": test}, test),
        Action(
            "The tests pass.",
            "finish",
            {"answer": "Fixed."},
            "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT",
        ),
    ]
