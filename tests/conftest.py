import pytest
from hypothesis.internal.conjecture import providers

from tests.support.clock import DAY, stay_within_one

# Hypothesis also draws the constants of whichever of PAR's modules the process has loaded, so a
# seeded test's examples would depend on the tests before it. It has no setting against that.
assert callable(providers._get_local_constants)
providers._get_local_constants = providers.Constants


@pytest.fixture(autouse=True)
def clear_of_midnight():
    """Daily budgets and usage start again at 00:00 UTC, so no test begins just before that."""
    stay_within_one(DAY)
