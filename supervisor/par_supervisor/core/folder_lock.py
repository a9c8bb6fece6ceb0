"""Takes and keeps the data folder's lock, which on a network disk other machines may want."""

import asyncio
import logging
import os
import time

from par_supervisor.core.data_folder import DataFolder, on_network_disk

# Longer than a predecessor's drain, and than the 90 s for which NFS keeps a dead client's lock.
_LOCK_TIMEOUT = 180.0
_INTERVAL = 1.0
log = logging.getLogger("par")


async def take_lock(data: DataFolder, stopping: asyncio.Event) -> bool:
    """False if the supervisor was told to stop while it waited."""
    if on_network_disk(data.root):
        if data.try_lock():
            return True
        log.info("Waiting up to %g s for another supervisor to leave %s.", _LOCK_TIMEOUT, data.root)
        deadline = time.monotonic() + _LOCK_TIMEOUT
        while time.monotonic() < deadline:
            await asyncio.sleep(_INTERVAL)
            if stopping.is_set():
                return False
            if data.try_lock():
                return True
    data.lock()
    return True


async def exit_on_lost_lock(data: DataFolder) -> None:
    """Exit at once if the lock is lost. No clean-up: the folder may be another supervisor's."""
    if not on_network_disk(data.root):
        return
    while not await asyncio.to_thread(data.lock_is_lost):
        await asyncio.sleep(_INTERVAL)
    log.critical("The lock on %s is lost, so another supervisor may have it. Exiting.", data.root)
    os._exit(1)
