"""For tests that a new hour or a new UTC day would upset."""

import time

from tests.support.supervisor import wait_until

HOUR, DAY = 3600, 86400


def stay_within_one(period, seconds=60):
    """If the period ends in the next `seconds`, waits for the new one."""
    wait_until(lambda: time.time() % period < period - seconds, 2 * seconds)
