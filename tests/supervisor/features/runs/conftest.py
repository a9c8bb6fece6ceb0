import pytest

from tests.support.runs import deploy
from tests.support.supervisor import Supervisor


@pytest.fixture(scope="session")
def sup(tmp_path_factory):
    """Shared, with short times and small limits. A test that restarts it makes its own."""
    flags = (
        "--cancel-grace 1s --retry-delay 0.05s --run-retries 2 --hang-grace 1s "
        "--drain-timeout 0.5s --max-concurrent-runs 3 --max-queued-runs 40 --max-call-depth 4 "
        "--max-run-events 2MB --max-body 10MB"
    )
    with Supervisor(tmp_path_factory.mktemp("runs"), *flags.split()) as supervisor:
        deploy(supervisor, "worker")
        yield supervisor
    assert "Traceback" not in supervisor.output(), supervisor.output()
