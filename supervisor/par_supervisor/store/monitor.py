"""Watches over the store while the supervisor serves."""

import asyncio
import contextlib
import logging
import sqlite3
from collections.abc import Iterator

from par_supervisor.core.data_folder import DataFolder, remove_tree
from par_supervisor.core.errors import CannotServe, StoreDamaged, storage_failure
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
        if self._written is None:
            self._set_aside_unnamed_packages()
        self._changed = asyncio.Event()
        self._closing = False
        self._damaged = False
        self._keeper = asyncio.create_task(self._keep_stamp())
        self._reporter = asyncio.create_task(self._report_missing_packages())

    def note_change(self, _: object = None) -> None:
        """Bring `store.json` up to date now, rather than within a second."""
        self._changed.set()

    def stop(self) -> None:
        self._closing = True
        self._changed.set()

    async def close(self) -> None:
        self.stop()
        await asyncio.gather(self._keeper, self._reporter)

    async def database_is_sound(self) -> bool:
        """The full check, in a thread. Once it has found damage, the answer stays no."""
        if not self._damaged:
            with self._noting_damage():
                await self._check()
        return not self._damaged

    def _set_aside_unnamed_packages(self) -> None:
        """Move the packages that the database doesn't name to `unclaimed/`, to save them.

        With no `store.json`, it may be the wrong database. Once that file exists, it is believed.
        """
        data = self._data
        rows = self._db.execute("SELECT digest FROM packages")
        named = {data.package_archive(digest) for (digest,) in rows}
        if not (unnamed := set(data.packages.glob("*/package.apkg")) - named):
            return
        try:
            data.unclaimed.mkdir(exist_ok=True, mode=0o700)
            for archive in unnamed:
                archive.replace(data.unclaimed / f"{archive.parent.name}.apkg")
                remove_tree(archive.parent)
        except OSError as error:
            raise CannotServe(storage_failure(error).message) from None
        log.warning(
            "Packages that par.db doesn't name were moved to %s. If agents are missing, restore a "
            "backup or deploy them from there. Otherwise, delete that folder.",
            data.unclaimed,
        )

    async def _report_missing_packages(self) -> None:
        """Log each agent whose archive is gone, without reading any or holding up the start.

        An agent can run on its unpacked code, so the loss would first show as a failed backup.
        """
        with contextlib.suppress(OSError, sqlite3.Error):
            rows = self._db.execute("SELECT name, digest FROM agents WHERE NOT bundled").fetchall()
            archive = self._data.package_archive
            missing = await asyncio.to_thread(
                lambda: [name for name, digest in rows if not archive(digest).exists()]
            )
            for name in missing:
                log.warning("The stored package of %s is missing. Deploy it again.", name)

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
                    # SQLite doesn't notice that its file is gone, and goes on taking changes.
                    await asyncio.to_thread(require_content, self._data.database)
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
