"""Ties the database to the files beside it.

The database holds a random id and counts its own changes. The supervisor copies both to
`store.json` after they are committed, so that file is never ahead of the right database. One that
has another id, or fewer changes, was swapped, put back from a copy, or has lost its last commits.
"""

import json
import sqlite3
from typing import NamedTuple, Self

from par_supervisor.core.data_folder import DataFolder, write_private
from par_supervisor.core.errors import StoreDamaged, storage_failure

FORMAT = 1

# SQLite already counts the runs that were ever added, so they need no trigger.
_QUERY = """
SELECT id, changes + coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'runs'), 0) FROM stamp
"""


class Stamp(NamedTuple):
    id: str
    changes: int

    @classmethod
    def of_database(cls, db: sqlite3.Connection) -> Self | None:
        """None for a database in a format from before stamps."""
        if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'stamp'").fetchall():
            return None
        rows = db.execute(_QUERY).fetchall()
        if len(rows) != 1:
            raise StoreDamaged("par.db has lost its id")
        return cls(*rows[0])

    @classmethod
    def of_folder(cls, data: DataFolder) -> Self | None:
        """None for a new folder, and for one that was last served by a PAR from before stamps."""
        try:
            record = json.loads(data.stamp.read_bytes())
            return cls(str(record["id"]), int(record["changes"]))
        except FileNotFoundError:
            return None
        except OSError as error:
            raise storage_failure(error) from None
        except (ValueError, KeyError, TypeError):
            advice = f"If par.db is the right one, delete {data.stamp}."
            raise StoreDamaged("store.json can't be understood", advice) from None

    def write(self, data: DataFolder) -> None:
        write_private(data.stamp, json.dumps({"format": FORMAT, **self._asdict()}))


def check_stamp(found: Stamp | None, expected: Stamp | None) -> None:
    """Raise StoreDamaged unless a database's stamp is the expected one, or a later one."""
    if expected is None:
        return
    if found is not None and found.id != expected.id:
        cause = "par.db belongs to another data folder"
    elif found is None or found.changes < expected.changes:
        cause = "par.db is older than the files beside it, or has lost its par.db-wal"
    else:
        return
    raise StoreDamaged(
        cause,
        f"{StoreDamaged.RESTORE} To go on with this database instead, delete store.json. PAR then "
        "moves the packages that the database doesn't name to unclaimed/.",
    )
