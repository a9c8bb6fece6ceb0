import pytest

from tests.agents.python_exec.harness import QUICK, Session, open_agent


@pytest.fixture(scope="module")
def agent():
    with open_agent(**QUICK) as opened:
        yield opened


@pytest.fixture
def session(agent):
    opened = Session(agent)
    yield opened
    opened.call("close_session")
