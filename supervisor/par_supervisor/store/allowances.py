"""The manifest that an admin last chose, for each agent that a --manage token has changed since.

An agent with no row is allowed what its present package asks for.
"""

import sqlite3

from apkg_tools.manifest import Manifest


def read_allowance(db: sqlite3.Connection, name: str) -> Manifest | None:
    rows = db.execute("SELECT manifest FROM allowances WHERE agent = ?", (name,)).fetchall()
    return Manifest.model_validate_json(rows[0][0]) if rows else None


def keep_allowance(db: sqlite3.Connection, manifest: Manifest) -> None:
    """One that is kept already stays."""
    row = (manifest.name, manifest.model_dump_json())
    db.execute("INSERT OR IGNORE INTO allowances VALUES (?, ?)", row)


def forget_allowance(db: sqlite3.Connection, name: str, unless_serving: str | None = None) -> None:
    """`unless_serving` is the digest of a package."""
    db.execute(
        "DELETE FROM allowances WHERE agent = ?1"
        " AND NOT EXISTS (SELECT 1 FROM agents WHERE name = ?1 AND digest = ?2)",
        (name, unless_serving),
    )
