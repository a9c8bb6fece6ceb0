"""Access tokens. Only their hashes are stored; being random, they need no slow hash."""

import hashlib
import json
import secrets
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from par_supervisor.core.data_folder import new_token
from par_supervisor.store.audit import AuditTrail
from par_supervisor.store.sessions import SessionStore
from par_supervisor.store.writer import Writer
from par_wire.errors import AgentError
from par_wire.tickets import ADMIN, token_principal


@dataclass(frozen=True)
class Scope:
    admin: bool = False
    agents: frozenset[str] | None = None  # None for all.
    approve: frozenset[str] = frozenset()  # The agents whose approvers' questions it may answer.


class TokenStore:
    def __init__(self, db: sqlite3.Connection, writer: Writer, *admin_tokens: str) -> None:
        # By principal, for each token that is valid now.
        self.scopes = {ADMIN: Scope(admin=True)}
        # The principals of the tokens that were revoked since the supervisor started.
        self.revoked: set[str] = set()
        self.sessions = SessionStore(db, writer, admin_tokens[0])
        self._db = db
        self._audit = AuditTrail(db, writer)
        self._principals = {_hash(token.encode()): ADMIN for token in admin_tokens}
        for row in db.execute("SELECT hash, id, admin, agents, approve FROM tokens"):
            self._remember(*row)

    def principal_of(self, token: bytes) -> str | None:
        """That of a token, or of the token that a dashboard's session stands for."""
        if principal := self._principals.get(_hash(token)):
            return principal
        session = self.sessions.find(token)
        return session.principal if session and session.principal in self.scopes else None

    async def create(
        self, label: str, agents: list[str] | None, admin: bool, approve: Sequence[str] = ()
    ) -> dict[str, str]:
        token, token_id = new_token(), secrets.token_hex(6)
        digest, created = _hash(token.encode()), datetime.now(UTC).isoformat(timespec="seconds")
        scope = None if agents is None else json.dumps(agents)
        row = (token_id, label, digest, admin, scope, created, approves := json.dumps(approve))
        columns = "id, label, hash, admin, agents, created, approve"
        try:
            await self._execute(f"INSERT INTO tokens ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        except sqlite3.IntegrityError:
            message = f"A token is already labelled {label!r}. Revoke it, or use another label."
            raise AgentError("label_taken", message, 409) from None
        self._remember(digest, token_id, admin, scope, approves)
        return {"id": token_id, "created": created, "token": token}

    def all(self) -> list[dict[str, Any]]:
        query = "SELECT id, label, admin, agents, approve, created FROM tokens ORDER BY rowid"
        rows = self._db.execute(query)
        rows.row_factory = sqlite3.Row
        return [
            dict(
                row, agents=json.loads(row["agents"] or "null"), approve=json.loads(row["approve"])
            )
            for row in rows
        ]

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

    def _remember(
        self, digest: bytes, token_id: str, admin: int, agents: str | None, approve: str
    ) -> None:
        principal = self._principals[digest] = token_principal(token_id)
        names = None if agents is None else frozenset(json.loads(agents))
        self.scopes[principal] = Scope(bool(admin), names, frozenset(json.loads(approve)))


def _hash(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()
