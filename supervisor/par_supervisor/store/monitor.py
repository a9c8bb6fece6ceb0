"""Watches over the store while the supervisor serves."""

import asyncio
import contextlib
import logging
import sqlite3
from collections.abc import Iterator

from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.errors import StoreDamaged, storage_failure
from par_supervisor.store.checks import check_database, require_content
from par_supervisor.store.database import connect
from par_supervisor.store.stamp import Stamp, check_stamp

_INTERVAL = 1.0
log = logging.getLogger("par")


class StoreMonitor:
    """Keeps `store.json` up to date, and says whether the database can be believed."""

    def __init__(self, data: DataFolder, db: sqlite3.Connection) -> None:
        self._data = data
        self._db = db
        self._written = Stamp.of_folder(data)
        self._changed = asyncio.Event()
        self._closing = False
        self._damaged = False
        self._keeper = asyncio.create_task(self._keep_stamp())

    def note_change(self, _: object = None) -> None:
        """Bring `store.json` up to date now, rather than within a second."""
        self._changed.set()

    async def close(self) -> None:
        self._closing = True
        self._changed.set()
        await self._keeper

    async def database_is_sound(self) -> bool:
        """The full check, in a thread. Once it has found damage, the answer stays no."""
        if not self._damaged:
            with self._noting_damage():
                await self._check()
        return not self._damaged

    async def _check(self) -> None:
        require_content(self._data.database)
        # A new connection, as the others may answer from the pages that they have cached.
        db = connect(self._data.database, any_thread=True)
        check = asyncio.create_task(asyncio.to_thread(check_database, db, self._written))
        try:
            await asyncio.shield(check)
        finally:
            db.interrupt()  # So that a long check doesn't hold up a shutdown.
            await asyncio.gather(check, return_exceptions=True)
            db.close()

    async def _keep_stamp(self) -> None:
        last_round = False
        while not last_round:
            last_round = self._closing
            self._changed.clear()
            # On a full disk the file falls behind, which is safe. The next round tries again.
            with contextlib.suppress(OSError, sqlite3.Error), self._noting_damage():
                stamp = Stamp.of_database(self._db)
                check_stamp(stamp, self._written)
                if stamp is not None and stamp != self._written:
                    await asyncio.to_thread(stamp.write, self._data)
                    self._written = stamp
            if not self._closing:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), _INTERVAL)

    @contextlib.contextmanager
    def _noting_damage(self) -> Iterator[None]:
        try:
            yield
        except (StoreDamaged, sqlite3.Error) as error:
            failure = storage_failure(error) if isinstance(error, sqlite3.Error) else error
            if not isinstance(failure, StoreDamaged):
                raise
            if not self._damaged:
                log.error("Nothing more is collected. %s", failure.message)
            self._damaged = True
