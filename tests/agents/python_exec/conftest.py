import pytest

from tests.agents.python_exec.harness import PATIENT, Session, open_agent


@pytest.fixture(scope="module")
def agent():
    with open_agent(**PATIENT) as opened:
        yield opened


@pytest.fixture
def session(agent):
    opened = Session(agent)
    yield opened
    opened.call("close_session")
