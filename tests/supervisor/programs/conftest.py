import pytest

from tests.support.supervisor import Supervisor


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    with Supervisor(tmp_path_factory.mktemp("programs")) as supervisor:
        yield supervisor
