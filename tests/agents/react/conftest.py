import pytest

from par_worker.testing import TestAgent
from tests.support.model_server import ScriptedModel
from tests.support.react import AGENTS, SHOP


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Shared, so that the small project is parsed once."""
    return tmp_path_factory.mktemp("workspace")


@pytest.fixture(scope="module")
def agents():
    with TestAgent(AGENTS / "python_exec") as interpreter:
        yield {"python-exec": interpreter}


@pytest.fixture
def open_agent(model, workspace):
    def open_agent(settings=None, environment=None, agents=None, workspace=workspace):
        return TestAgent(
            AGENTS / "react",
            settings={"embedding_model": "off", **(settings or {})},
            environment={**model.env, "MCP_SERVERS": "", **(environment or {})},
            workspace=workspace,
            agents=agents,
        )

    return open_agent


@pytest.fixture
def run(model, open_agent):
    """Runs the agent on the shop, with a model that gives these replies."""

    async def run(*replies, default=None, settings=None, environment=None, agents=None, **request):
        model.script(*replies, default=default)
        async with open_agent(settings, environment, agents) as agent:
            return await agent.call("run", {"goal": "Fix the discount.", "files": SHOP, **request})

    return run
