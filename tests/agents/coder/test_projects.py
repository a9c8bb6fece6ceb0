"""The coder on projects with dependencies, which a real supervisor installs from the index."""

import socket

import pytest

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
from tests.support.model_server import ScriptedModel
from tests.support.real_projects import REAL_PROJECTS
from tests.support.supervisor import Supervisor

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]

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
    with Supervisor(folder, env=model.env, bundled="python-exec,coder") as supervisor:
        supervisor.configure("coder", {"settings.test_timeout": "300"})
        yield supervisor


def generate(sup, body):
    # A stream, so that on a loaded machine the client's timeout applies to each stage.
    return sup.stream("coder", "generate_stream", body | {"timeout_ms": 600_000})[-1]


@pytest.mark.parametrize("project", REAL_PROJECTS, ids=lambda project: project.name)
def test_a_bug_in_a_real_project_is_fixed_on_few_tokens(sup, model, project, tmp_path):
    model.script(default=fixer(project))
    result = generate(sup, fix_request(project))
    assert (result["stop_reason"], result["findings"], result["attempts"]) == ("passed", [], 1)
    assert files_of(result) == {project.path: project.files(planted=False)[project.path]}
    assert "Tests that fail now" in model.requests[0].text
    assert result["usage"]["input_tokens"] <= 8000
    done = project.run_tests(project.write(tmp_path / "project", files_of(result)))
    assert done.returncode == 0, done.stdout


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
    assert (result["stop_reason"], result["attempts"]) == ("tests_unavailable", 1)
    assert "freezegun" in result["findings"][0]["message"]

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
