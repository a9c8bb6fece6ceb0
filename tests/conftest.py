import time

import pytest

DAY, MARGIN = 86400, 60


@pytest.fixture(autouse=True)
def clear_of_midnight():
    """Daily budgets and usage start again at 00:00 UTC, so no test begins just before that."""
    if (left := DAY - time.time() % DAY) < MARGIN:
        time.sleep(left)
