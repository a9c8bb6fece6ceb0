import pytest

from tests.supervisor.agents.scene import Probe, assert_no_fault
from tests.support.supervisor import Supervisor


@pytest.fixture(scope="module")
def sup(request, tmp_path_factory):
    """Shared by a module, and started with its FLAGS."""
    flags = getattr(request.module, "FLAGS", "").split()
    with Supervisor(tmp_path_factory.mktemp("par"), *flags) as supervisor:
        yield supervisor
    assert_no_fault(supervisor)


@pytest.fixture
def agent(sup):
    """Not yet deployed."""
    probe = Probe(sup)
    yield probe
    probe.remove()


@pytest.fixture(scope="module")
def neighbour(sup):
    return Probe(sup).deploy(calls=["*"])
