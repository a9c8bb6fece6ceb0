"""Each agent's latest failures, kept past its restarts and the supervisor's."""

import sqlite3
import time

from par_supervisor.store.writer import Writer

KEPT = 20


class FailureStore:
    def __init__(self, db: sqlite3.Connection, writer: Writer) -> None:
        self._db = db
        self._writer = writer

    def add(self, agent: str, message: str) -> None:
        """Nobody waits for the write, and on a full disk it is given up."""
        row = (agent, time.time(), message)

        def add(db: sqlite3.Connection) -> None:
            db.execute("INSERT INTO failures VALUES (?, ?, ?)", row)
            db.execute(
                "DELETE FROM failures WHERE rowid IN (SELECT rowid FROM failures"
                " WHERE agent = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
                (agent, KEPT),
            )

        self._writer.write(add).add_done_callback(lambda written: written.exception())

    def of(self, agent: str) -> list[tuple[float, str]]:
        """Their times and messages, newest first."""
        query = "SELECT time, message FROM failures WHERE agent = ? ORDER BY rowid DESC"
        return self._db.execute(query, (agent,)).fetchall()
