"""The coder and ReAct on projects with dependencies, which a supervisor installs from the index.

They share one supervisor, because most of the time goes on its first install of each project.
"""

import socket

import pytest

from benchmarks.react.tokens.script import for_react, request_for
from tests.agents.coder.real_fixes import fix_request, fixer
from tests.agents.coder.samples import (
    ADD,
    TEST_ADD,
    WRONG_ADD,
    answer,
    edits,
    files_of,
    request,
)
from tests.support import react
from tests.support.model_server import ScriptedModel
from tests.support.react import PYTEST, SHOP, act, finish, git_apply
from tests.support.real_projects import REAL_PROJECTS
from tests.support.supervisor import Supervisor

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]

TEST = act("run_command", command="pytest -q")
PASSED = "The last test run, on the final files, printed: "
FIX = edits(("calc.py", "a - b", "a + b"))
BUGGY = {"calc.py": WRONG_ADD, "test_calc.py": TEST_ADD}
TEST_ALONE = """from importlib.util import find_spec


def test_alone() -> None:
    assert find_spec("freezegun")
    assert not any(map(find_spec, ["par_worker", "pydantic", "pytest_asyncio", "yaml"]))
"""


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture(scope="module")
def sup(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("supervisor")
    with Supervisor(folder, env=model.env, bundled="python-exec,coder,react") as supervisor:
        supervisor.configure("coder", {"settings.test_timeout": "300"})
        yield supervisor


def generate(sup, body):
    # A stream, so that on a loaded machine the client's timeout applies to each stage.
    return sup.stream("coder", "generate_stream", body | {"timeout_ms": 600_000})[-1]


def solve(sup, model, files, *replies, goal="Fix it."):
    model.script(*replies)
    body = {"goal": goal, "files": files}
    reply = sup.http.post("/agents/react/exports/run", json=body, timeout=600)
    return reply.raise_for_status().json()


@pytest.mark.parametrize("project", REAL_PROJECTS, ids=lambda project: project.name)
def test_both_fix_a_real_project_whose_tests_then_pass_outside_par(sup, model, project, tmp_path):
    model.script(default=fixer(project))
    coded = generate(sup, fix_request(project))
    assert (coded["stop_reason"], coded["findings"], coded["attempts"]) == ("passed", [], 1)
    assert coded["assumptions"] == []
    assert "Tests that fail now" in model.requests[0].text
    assert coded["usage"]["input_tokens"] <= 8000

    files = request_for(project)["files"]
    solved = solve(sup, model, files, *for_react(project), goal=project.task)
    _, read, before, *_ = solved["steps"]
    assert "hidden" not in read["observation"]
    assert not before["ok"] and "1 failed" in before["observation"]
    assert (solved["status"], solved["unknown"]) == ("completed", [])
    assert solved["verified"][0].startswith(PASSED)

    # The two fixes are the same text, so one run of the project's tests checks both.
    folder = project.write(tmp_path / project.name)
    git_apply(folder, solved["diff"])
    fixed = {project.path: (folder / project.path).read_bytes().decode()}
    assert files_of(coded) == files_of(solved) == fixed
    tested = project.run_tests(folder)
    assert tested.returncode == 0, tested.stdout


@pytest.mark.parametrize("asker", ["caller", "model"])
def test_tests_see_what_was_asked_for_and_nothing_of_pars(sup, model, asker):
    body, more = request(), {"test_alone.py": TEST_ALONE}
    if asker == "caller":
        body["context"]["dependencies"] = ["freezegun"]
    else:
        more["requirements.txt"] = "freezegun\n"
    model.script(answer(more=more))
    assert generate(sup, body)["findings"] == []


def test_the_supplied_configuration_and_hooks_count_and_the_models_do_not(sup, model):
    files = BUGGY | {
        "requirements.txt": "freezegun\n",
        "pytest.ini": "[pytest]\naddopts = -k 'not slow'\ntestpaths = test_*.py\n",
        "conftest.py": "def pytest_generate_tests(metafunc):\n"
        "    if 'n' in metafunc.fixturenames:\n        metafunc.parametrize('n', [1])\n",
        "test_more.py": "def test_n(n):\n    assert n\ndef test_slow():\n    assert 1 == 2\n",
        "docs/test_example.py": "import absent\n",
    }
    model.script(edits(("pytest.ini", "not slow", "not slow and not add")), FIX)
    result = generate(sup, request(goal="fix_bug", files=files))
    assert (result["findings"], files_of(result)) == ([], {"calc.py": ADD})


def test_a_dependency_that_cannot_be_installed_goes_back_only_if_the_model_chose_it(sup, model):
    impossible = {"requirements.txt": "freezegun<0\n"}
    model.script(FIX)
    result = generate(sup, request(goal="fix_bug", files=BUGGY | impossible))
    assert (result["stop_reason"], result["attempts"]) == ("passed", 1)
    assert "Nothing could be installed" in result["assumptions"][-1]
    assert "freezegun" in result["assumptions"][-1]

    model.script(answer(more=impossible), answer())
    assert generate(sup, request("Add."))["stop_reason"] == "passed"
    assert "[tests install]" in model.requests[1].text


def test_a_supplied_test_that_needs_the_network_is_not_sent_to_the_model(sup, model):
    with socket.create_server(("127.0.0.1", 0)) as server:
        online = (
            "import socket\ndef test_online():\n"
            f"    assert socket.create_connection({server.getsockname()})\n"
        )
        model.script(FIX)
        result = generate(sup, request(goal="fix_bug", files=BUGGY | {"test_online.py": online}))
    assert (result["stop_reason"], files_of(result)) == ("tests_unavailable", {"calc.py": ADD})
    (finding,) = result["findings"]
    assert "test_online.py::test_online needs the network" in finding["message"]


def test_react_sees_the_requirements_and_none_of_pars_libraries(sup, model):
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
    result = solve(sup, model, files, react.FIX, act("run_python", code=PYTEST), TEST, finish())
    assert all("2 passed" in step["observation"] for step in result["steps"][1:3])
    assert (result["verified"], result["unknown"]) == ([f"{PASSED}2 passed"], [])


def test_react_runs_a_project_that_cannot_be_installed_and_says_so(sup, model):
    result = solve(sup, model, SHOP | {"requirements.txt": "pytest<0\n"}, react.FIX, TEST, finish())
    assert result["steps"][1]["observation"].startswith("The project could not be installed")
    assert result["verified"] == [f"{PASSED}1 passed"]
    (doubt,) = result["unknown"]
    assert "could not be installed" in doubt and "pytest" in doubt
