"""Browsers' sessions. Each secret here stands for a token's principal, and ends with that token.

Only hashes are stored. They are keyed with the admin token, so changing that ends every session.
"""

import hmac
import secrets
import sqlite3
import time
from dataclasses import dataclass, replace
from typing import Literal

from par_supervisor.core.data_folder import TOKEN_PREFIX
from par_supervisor.store.audit import AuditTrail
from par_supervisor.store.writer import Writer

SESSION_PREFIX = f"{TOKEN_PREFIX}session."  # No token holds a dot.
SESSION_SECONDS = 7 * 86400
LINK_SECONDS = 600
_KEPT_PER_PRINCIPAL = 1000

# A link's code is exchanged once for a key. A key is a tab's bearer token, or an agent's cookie.
Kind = Literal["link", "key"]


@dataclass(frozen=True)
class Session:
    """All the secrets that come from one sign-in share its `id`, and end together."""

    id: str
    principal: str
    expires: float
    agent: str = ""  # Where set, the secret is good only at this agent's own host name.

    @classmethod
    def begin(cls, principal: str) -> "Session":
        return cls(secrets.token_hex(8), principal, time.time() + SESSION_SECONDS)

    def for_agent(self, agent: str) -> "Session":
        return replace(self, agent=agent)


class SessionStore:
    def __init__(self, db: sqlite3.Connection, writer: Writer, admin_token: str) -> None:
        self._db = db
        self._audit = AuditTrail(db, writer)
        self._key = admin_token.encode()
        self._ended: set[str] = set()  # Those whose end could not be stored yet.

    def find(self, secret: bytes, kind: Kind = "key", agent: str = "") -> Session | None:
        if not secret.startswith(SESSION_PREFIX.encode()):
            return None
        row = self._db.execute(
            "SELECT session, principal, expires, agent FROM sessions"
            " WHERE hash = ? AND kind = ? AND agent = ? AND good_until > ?",
            (self._hash(secret), kind, agent, time.time()),
        ).fetchone()
        return Session(*row) if row and row[0] not in self._ended else None

    def lasts(self, session_id: str) -> bool:
        query = "SELECT 1 FROM sessions WHERE session = ? AND expires > ?"
        stored = self._db.execute(query, (session_id, time.time())).fetchone()
        return stored is not None and session_id not in self._ended

    async def issue(self, session: Session, kind: Kind) -> str:
        return await self._audit.write(lambda db: self._insert(db, session, kind))

    async def exchange(self, code: bytes, session: Session) -> str | None:
        """Spend a link's code on a key. None if another request has spent it meanwhile."""

        def exchange(db: sqlite3.Connection) -> str | None:
            spent = db.execute("DELETE FROM sessions WHERE hash = ?", (self._hash(code),)).rowcount
            return self._insert(db, session, "key") if spent else None

        return await self._audit.write(exchange)

    async def end(self, session: Session) -> None:
        """It stops working first, so that a full disk doesn't keep it alive."""
        self._ended.add(session.id)
        statement = "DELETE FROM sessions WHERE session = ?"
        await self._audit.write(lambda db: db.execute(statement, (session.id,)).rowcount)
        self._ended.discard(session.id)

    def _insert(self, db: sqlite3.Connection, session: Session, kind: Kind) -> str:
        secret, now = SESSION_PREFIX + secrets.token_urlsafe(32), time.time()
        until = min(session.expires, now + LINK_SECONDS) if kind == "link" else session.expires
        db.execute(
            "DELETE FROM sessions WHERE good_until <= ? OR rowid IN (SELECT rowid FROM sessions"
            " WHERE principal = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
            (now, session.principal, _KEPT_PER_PRINCIPAL),
        )
        owner = (session.id, session.principal, session.expires, session.agent)
        db.execute(
            "INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?)",
            (self._hash(secret.encode()), kind, until, *owner),
        )
        return secret

    def _hash(self, secret: bytes) -> bytes:
        return hmac.digest(self._key, secret, "sha256")
