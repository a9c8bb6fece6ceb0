"""Access tokens. Only their hashes are stored; being random, they need no slow hash."""

import asyncio
import hashlib
import json
import secrets
import sqlite3
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

from par_supervisor.core.data_folder import new_token
from par_supervisor.core.rates import Rate
from par_supervisor.store.audit import AuditTrail
from par_supervisor.store.sessions import SessionStore
from par_supervisor.store.writer import Writer
from par_wire.errors import AgentError
from par_wire.tickets import ADMIN, token_principal

_COLUMNS = "id, label, hash, created, admin, expires, rate, agents, approve, manage"


@dataclass(frozen=True)
class Scope:
    admin: bool = False
    agents: Collection[str] | None = None  # None for all.
    approve: Collection[str] = ()  # The agents whose approvers' questions it may answer.
    manage: Collection[str] = ()
    expires: float | None = None
    rate: Rate | None = None


class StoredToken(NamedTuple):
    id: str
    label: str
    digest: bytes
    created: str
    scope: Scope


class TokenStore:
    def __init__(self, db: sqlite3.Connection, writer: Writer, *admin_tokens: str) -> None:
        # By principal, for each token that is valid now.
        self.scopes = {ADMIN: Scope(admin=True)}
        # The principals of the tokens that have expired, or were revoked since the start.
        self.revoked: set[str] = set()
        self.expired: set[str] = set()
        self.added = asyncio.Event()
        self.sessions = SessionStore(db, writer, admin_tokens[0])
        self._db = db
        self._audit = AuditTrail(db, writer)
        self._principals = {_hash(token.encode()): ADMIN for token in admin_tokens}
        for token in self.all():
            self._remember(token.digest, token.id, token.scope)
        self.expire(time.time())

    def principal_of(self, token: bytes) -> str | None:
        """That of a token, or of the token that a dashboard's session stands for."""
        if principal := self._principals.get(_hash(token)):
            return principal
        session = self.sessions.find(token)
        return session.principal if session and session.principal in self.scopes else None

    async def create(self, label: str, scope: Scope) -> dict[str, str]:
        token, token_id = new_token(), secrets.token_hex(6)
        digest, created = _hash(token.encode()), datetime.now(UTC).isoformat(timespec="seconds")
        lists = (scope.agents, scope.approve, scope.manage)
        row = (
            *(token_id, label, digest, created, scope.admin, scope.expires),
            scope.rate and scope.rate.text,
            *(None if names is None else json.dumps(list(names)) for names in lists),
        )
        statement = f"INSERT INTO tokens ({_COLUMNS}) VALUES ({', '.join('?' * len(row))})"
        try:
            await self._execute(statement, row)
        except sqlite3.IntegrityError:
            message = f"A token is already labelled {label!r}. Revoke it, or use another label."
            raise AgentError("label_taken", message, 409) from None
        self._remember(digest, token_id, scope)
        return {"id": token_id, "created": created, "token": token}

    def all(self) -> list[StoredToken]:
        rows = self._db.execute(f"SELECT {_COLUMNS} FROM tokens ORDER BY rowid")
        return [StoredToken(row[0], row[1], row[2], row[3], _scope(*row[4:])) for row in rows]

    def expire(self, now: float) -> bool:
        """Refuse the tokens whose time has come, and say whether there were any."""
        due = [key for key, it in self.scopes.items() if it.expires and it.expires <= now]
        for principal in due:
            del self.scopes[principal]
        self.expired.update(due)
        self.revoked.update(due)
        return bool(due)

    def disable(self, id_or_label: str) -> str:
        """Refuse the token from now on, and return its id. `delete` makes that last."""
        token_id, digest, _ = self._find(id_or_label)
        self._principals.pop(digest, None)
        self.scopes.pop(token_principal(token_id), None)
        self.revoked.add(token_principal(token_id))
        return token_id

    def label_of(self, id_or_label: str) -> str:
        return self._find(id_or_label)[2]

    def _find(self, id_or_label: str) -> tuple[str, bytes, str]:
        query = (
            "SELECT id, hash, label FROM tokens WHERE :key IN (id, label) ORDER BY id = :key DESC"
        )
        row = self._db.execute(query, {"key": id_or_label}).fetchone()
        if row is None:
            message = (
                f"No token has the id or label {id_or_label!r}. See: par-supervisor token list"
            )
            raise AgentError("unknown_token", message, 404)
        return row[0], row[1], row[2]

    async def delete(self, token_id: str) -> None:
        await self._execute("DELETE FROM tokens WHERE id = ?", (token_id,))

    async def _execute(self, statement: str, values: tuple[Any, ...]) -> None:
        """`values` begins with the token's id."""
        await self._audit.write(lambda db: db.execute(statement, values).rowcount, id=values[0])

    def _remember(self, digest: bytes, token_id: str, scope: Scope) -> None:
        principal = self._principals[digest] = token_principal(token_id)
        # A manager may call what it deploys.
        agents = None if scope.agents is None else frozenset((*scope.agents, *scope.manage))
        self.scopes[principal] = replace(scope, agents=agents)
        self.added.set()


def _scope(admin: int, expires: float | None, rate: str | None, *lists: str | None) -> Scope:
    agents, approve, manage = (json.loads(text or "null") for text in lists)
    return Scope(bool(admin), agents, approve, manage, expires, Rate.parse(rate) if rate else None)


def _hash(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()
