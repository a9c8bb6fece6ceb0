import pytest

from tests.support.model_server import Say, ScriptedModel
from tests.support.observed import TraceCollector, write_observed_agents
from tests.support.supervisor import Supervisor


@pytest.fixture(scope="session")
def collector():
    with TraceCollector() as collector:
        yield collector


@pytest.fixture(scope="session")
def model():
    with ScriptedModel(default=Say("private reply", usage=(11, 7))) as model:
        yield model


@pytest.fixture(scope="session")
def sup(tmp_path_factory, collector, model):
    """With JSON logs and traces on."""
    folder = tmp_path_factory.mktemp("observed")
    env = {
        **model.env,
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-collector-key=open-sesame",
        "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment=test",
        "OTEL_BSP_SCHEDULE_DELAY": "20",
    }
    flags = ("--log-format", "json", "--packages", write_observed_agents(folder / "agents"))
    with Supervisor(folder, *flags, env=env) as sup:
        yield sup
