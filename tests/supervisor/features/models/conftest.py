import itertools

import pytest

from tests.support.gateway import GatewayUser, write_user
from tests.support.model_server import ScriptedModel
from tests.support.supervisor import Supervisor

_numbers = itertools.count()


@pytest.fixture(scope="session")
def shared_model():
    with ScriptedModel() as server:
        yield server


@pytest.fixture
def model(shared_model):
    shared_model.script()
    return shared_model


@pytest.fixture(scope="module")
def sup(shared_model, tmp_path_factory):
    variables = {
        "MODEL_ENDPOINTS": f"{shared_model.url},{shared_model.anthropic_url}",
        "MODEL_NAME": "scripted,claude",
        "MODEL_API_KEYS": "real-key-for-openai,real-key-for-anthropic",
        "MODEL_PRICES": "scripted=1000/2000/100,claude=1000/2000",
    }
    with Supervisor(tmp_path_factory.mktemp("supervisor"), env=variables) as supervisor:
        yield supervisor
        assert "Traceback" not in supervisor.output()


@pytest.fixture(scope="module")
def deploy(sup, tmp_path_factory):
    """Deploys a new agent with these manifest lines and overrides."""

    def deploy_user(more="", config=None, model="gateway"):
        name = f"user-{next(_numbers)}"
        sup.deploy(write_user(tmp_path_factory.mktemp("agent"), name, more, model))
        if config:
            sup.configure(name, config)
        return GatewayUser(sup, name) if model == "gateway" else name

    return deploy_user


@pytest.fixture(scope="module")
def user(deploy):
    return deploy()
