import pytest

from par_worker.testing import TestAgent
from tests.support.model_server import ScriptedModel
from tests.support.supervisor import REPO


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture(scope="module")
def interpreter():
    environment = {"PYTHON_EXEC_EXECUTOR": "subprocess"}
    with TestAgent(REPO / "agents/python_exec", environment=environment) as agent:
        yield agent
