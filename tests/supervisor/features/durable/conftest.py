import pytest

from tests.support import runs
from tests.support.durable import deploy
from tests.support.supervisor import Supervisor


@pytest.fixture(scope="session")
def sup(tmp_path_factory):
    """Shared. A test that restarts it makes its own."""
    flags = "--retry-delay 0.05s --run-retries 2 --max-restarts 1000 --max-backoff 10ms"
    env = {"MODEL_API_KEYS": "not-a-real-key"}
    with Supervisor(tmp_path_factory.mktemp("durable"), *flags.split(), env=env) as supervisor:
        runs.deploy(supervisor, "helper", subscriptions=[{"topic": "news", "export": "echo"}])
        deploy(supervisor, "shop", calls=["*"])
        yield supervisor
    assert "Traceback" not in supervisor.output().replace("] Traceback", ""), supervisor.output()
