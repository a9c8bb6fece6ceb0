"""Real projects, in the environments that a real supervisor installs for them."""

import pytest

from benchmarks.react.tokens.script import for_react, request_for
from tests.support.react import FIX, PYTEST, SHOP, act, finish, git_apply
from tests.support.real_projects import REAL_PROJECTS
from tests.support.supervisor import Supervisor

pytestmark = pytest.mark.heavy

TEST = act("run_command", command="pytest -q")
PASSED = "The last test run, on the final files, printed: "


@pytest.fixture(scope="module")
def solve(model, tmp_path_factory):
    def solve(files, *replies, goal="Fix it."):
        model.script(*replies)
        request = {"goal": goal, "files": files}
        reply = supervisor.http.post("/agents/react/exports/run", json=request, timeout=600)
        return reply.raise_for_status().json()

    folder = tmp_path_factory.mktemp("supervisor")
    with Supervisor(folder, env=model.env, bundled="python-exec,react") as supervisor:
        yield solve


@pytest.mark.parametrize("project", REAL_PROJECTS, ids=lambda project: project.name)
def test_it_fixes_a_real_project_whose_own_tests_then_pass_outside_par(solve, project, tmp_path):
    result = solve(request_for(project)["files"], *for_react(project), goal=project.task)
    _, read, before, *_ = result["steps"]
    assert "hidden" not in read["observation"]
    assert not before["ok"] and "1 failed" in before["observation"]
    assert (result["status"], result["unknown"]) == ("completed", [])
    assert result["verified"][0].startswith(PASSED)

    folder = project.write(tmp_path / project.name)
    git_apply(folder, result["diff"])
    tested = project.run_tests(folder)
    assert tested.returncode == 0, tested.stdout


def test_requirements_are_installed_and_pars_libraries_are_not_visible(solve):
    test = (
        "import freezegun, importlib.util, yaml\n\n"
        "def test_environment():\n"
        "    assert not any(map(importlib.util.find_spec, ['pydantic', 'pandas', 'hypothesis']))\n"
        "    assert yaml.OURS\n"
    )
    files = SHOP | {
        "requirements.txt": "freezegun\npyyaml\n",
        "lib/yaml/__init__.py": "OURS = True\n",
        "tests/test_environment.py": test,
    }
    result = solve(files, FIX, act("run_python", code=PYTEST), TEST, finish())
    assert all("2 passed" in step["observation"] for step in result["steps"][1:3])
    assert (result["verified"], result["unknown"]) == ([f"{PASSED}2 passed"], [])


def test_a_project_that_cannot_be_installed_runs_and_says_so(solve):
    result = solve(SHOP | {"requirements.txt": "pytest<0\n"}, FIX, TEST, finish())
    assert result["steps"][1]["observation"].startswith("The project could not be installed")
    assert result["verified"] == [f"{PASSED}1 passed"]
    (doubt,) = result["unknown"]
    assert "could not be installed" in doubt and "pytest" in doubt
