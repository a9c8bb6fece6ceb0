import itertools
import json
import textwrap

import pytest

from par_worker._workflow import steps
from par_worker.testing import TestAgent
from tests.support.mcp_server import McpServer
from tests.support.model_server import ScriptedModel
from tests.support.supervisor import write_agent


@pytest.fixture(scope="module")
def mcp(tmp_path_factory):
    with McpServer(tmp_path_factory.mktemp("mcp")) as server:
        yield server


@pytest.fixture
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(steps, "FIRST_RETRY_DELAY", 0.01)


@pytest.fixture
def folder_for(tmp_path):
    numbers = itertools.count()

    def make(workflow, extra="", name="flow"):
        manifest = f"name: {name}\nversion: 1.0.0\nworkflow: workflow.yaml\nmodel: true\n"
        folder = tmp_path / f"agent{next(numbers)}"
        files = {"workflow.yaml": workflow}
        return write_agent(folder, manifest + textwrap.dedent(extra), files=files)

    return make


@pytest.fixture
def agent_for(folder_for):
    return lambda workflow, extra="", **options: TestAgent(folder_for(workflow, extra), **options)


@pytest.fixture
def state_of():
    return lambda workspace: json.loads((workspace / "state.json").read_text())


@pytest.fixture
def history_of():
    def read(workspace):
        return [json.loads(line) for line in (workspace / "history.log").read_text().splitlines()]

    return read
