import pytest

from tests.support.web import Web


@pytest.fixture
def web():
    with Web() as web:
        yield web
