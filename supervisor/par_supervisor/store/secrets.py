"""Keeps the table of secrets encrypted with the key in force.

The table `secrets_key` names the key that the values are encrypted with. While it has no row, they
are plain text, as PAR stored them before it had keys.
"""

import logging
import sqlite3

from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.errors import CannotServe, storage_failure
from par_supervisor.store.secrets_key import VARIABLE, Key, Keys, own_key

Secret = tuple[str, str, str | None]  # Its agent, its name, and its value unless that is damaged.
log = logging.getLogger("par")


class KeyMissing(CannotServe):
    def __init__(self, data: DataFolder, keys: Keys) -> None:
        if tried := keys.given[0] if keys.given else keys.own:
            self.cause = f"The key in {tried.source} is not the one that encrypted the secrets."
        else:
            self.cause = f"The secrets are encrypted, and there is no key in {data.secrets_key}."
        self.advice = (
            f"Give their key in {VARIABLE} or --secrets-key-file, or put secrets.key back from a "
            "backup. To change the key, give both as NEW,OLD. If it is lost, "
            "`par-supervisor secret reset` deletes the secrets and keeps all else."
        )
        super().__init__(f"{self.cause} No secret was changed. {self.advice}")


def open_secrets(db: sqlite3.Connection, data: DataFolder, keys: Keys) -> Key:
    """Returns the key in force, having encrypted the secrets with it if another was in use."""
    stored = read_secrets(db, data, keys)
    for damage in damage_in(stored):
        log.error("%s", damage)
    try:
        key = keys.given[0] if keys.given else keys.own or Key.generate(data.secrets_key)
        if stored_key_id(db) != key.id:
            _rewrite(db, stored, key)
        _clear_old_pages(db)
        if keys.given and keys.own and keys.own.id == key.id:
            # It may be the only copy, as with PAR_SECRETS_KEY=$(cat secrets.key).
            log.warning(
                "%s holds the same key as %s, so backups include it. Delete that file if you keep "
                "the key elsewhere.",
                data.secrets_key,
                key.source,
            )
        elif keys.given and keys.own:
            data.secrets_key.unlink()
            log.info("Deleted %s: the key in %s replaces it.", data.secrets_key, key.source)
    except OSError as error:
        raise CannotServe(storage_failure(error).message) from None
    return key


def key_in_force(db: sqlite3.Connection, data: DataFolder, keys: Keys) -> Key:
    """As `open_secrets`, for a reload, which changes no secret."""
    if (key := keys.find(stored_key_id(db))) is None:
        raise KeyMissing(data, keys)
    if keys.given and key is not keys.given[0]:
        log.warning("The secrets keep their earlier key until PAR is restarted.")
    return key


def read_secrets(db: sqlite3.Connection, data: DataFolder, keys: Keys) -> list[Secret]:
    """Every secret, from a database of any format. Raises KeyMissing."""
    rows = db.execute("SELECT agent, key, value FROM secrets").fetchall()
    key_id = stored_key_id(db)
    if key_id is None or not rows:
        return rows
    if (key := keys.find(key_id)) is None:
        raise KeyMissing(data, keys)
    return [(agent, name, key.decrypt(agent, name, value)) for agent, name, value in rows]


def damage_in(stored: list[Secret]) -> list[str]:
    return [
        f"{agent}'s {name} is damaged. Store it again: par-supervisor secret set {agent} {name}"
        for agent, name, value in stored
        if value is None
    ]


def stored_key_id(db: sqlite3.Connection) -> str | None:
    if not db.execute("SELECT 1 FROM sqlite_master WHERE name = 'secrets_key'").fetchall():
        return None
    rows = db.execute("SELECT id FROM secrets_key").fetchall()
    return rows[0][0] if rows else None


def keep_own_key(data: DataFolder, key: Key) -> None:
    """Writes the data folder's key again, if it is in force and its file was lost meanwhile."""
    if key.source == str(data.secrets_key) and getattr(own_key(data), "id", None) != key.id:
        key.save(data.secrets_key)


def _rewrite(db: sqlite3.Connection, stored: list[Secret], key: Key) -> None:
    """One transaction, so a crash leaves all as it was or all encrypted.

    The table is dropped and made again. With `secure_delete` that zeroes each of its pages, while
    an UPDATE would leave the copies of rows that SQLite has moved within them.
    """
    rows = [
        (agent, name, b"" if value is None else key.encrypt(agent, name, value))
        for agent, name, value in stored
    ]
    schema = db.execute(
        "SELECT sql FROM sqlite_master WHERE tbl_name = 'secrets' AND sql IS NOT NULL"
        " ORDER BY type != 'table'"
    ).fetchall()
    with db:
        db.execute("BEGIN IMMEDIATE")
        db.execute("DROP TABLE secrets")
        for (statement,) in schema:
            db.execute(statement)
        db.executemany("INSERT INTO secrets VALUES (?, ?, ?)", rows)
        db.execute("DELETE FROM secrets_key")
        db.execute("INSERT INTO secrets_key VALUES (?, TRUE)", (key.id,))
    if rows:
        log.info("Encrypted the stored secrets (%d) with the key in %s.", len(rows), key.source)


def _clear_old_pages(db: sqlite3.Connection) -> None:
    """Until a checkpoint, par.db and its log still hold the pages from before the rewrite."""
    if db.execute("SELECT 1 FROM secrets_key WHERE old_pages_remain").fetchall():
        if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
            log.warning(
                "Another program is reading par.db, so it may still hold the secrets as they were "
                "stored before. Close that program, and restart PAR."
            )
        else:
            db.execute("UPDATE secrets_key SET old_pages_remain = FALSE")
