"""Access tokens. Only their hashes are stored; being random, they need no slow hash."""

import hashlib
import json
import secrets
import sqlite3
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from par_supervisor.data_folder import new_token
from par_supervisor.trial_names import is_trial
from par_worker.errors import AgentError


@dataclass(frozen=True)
class Identity:
    principal: str
    admin: bool = False
    agents: frozenset[str] | None = None  # None for all.

    def may_call(self, agent: str) -> bool:
        in_scope = self.agents is None or agent in self.agents
        return self.admin or (in_scope and not is_trial(agent))


def token_principal(token_id: str) -> str:
    return f"token:{token_id}"


class TokenStore:
    def __init__(self, db: sqlite3.Connection, *admin_tokens: str) -> None:
        self._db = db
        self._admins = {_hash(token.encode()): Identity("admin", True) for token in admin_tokens}
        self._load()

    def identify(self, token: bytes) -> Identity | None:
        return self._identities.get(_hash(token))

    def create(self, label: str, agents: list[str] | None, admin: bool) -> dict[str, Any]:
        token, token_id = new_token(), secrets.token_hex(6)
        created = datetime.now(UTC).isoformat(timespec="seconds")
        scope = None if agents is None else json.dumps(agents)
        try:
            self._db.execute(
                "INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?)",
                (token_id, label, _hash(token.encode()), admin, scope, created),
            )
        except sqlite3.IntegrityError:
            message = f"A token is already labelled {label!r}. Revoke it, or use another label."
            raise AgentError("label_taken", message, 409) from None
        self._load()
        return _shown(token_id, label, admin, scope, created) | {"token": token}

    def all(self) -> list[dict[str, Any]]:
        query = "SELECT id, label, admin, agents, created FROM tokens ORDER BY rowid"
        return [_shown(*row) for row in self._db.execute(query)]

    def revoke(self, id_or_label: str) -> str:
        """Returns the principal that the token had."""
        query = "SELECT id FROM tokens WHERE id = :key OR label = :key ORDER BY id = :key DESC"
        row = self._db.execute(query, {"key": id_or_label}).fetchone()
        if row is None:
            message = (
                f"No token has the id or label {id_or_label!r}. See: par-supervisor token list"
            )
            raise AgentError("unknown_token", message, 404)
        self._db.execute("DELETE FROM tokens WHERE id = ?", row)
        self._load()
        return token_principal(row[0])

    def _load(self) -> None:
        rows = self._db.execute("SELECT hash, id, admin, agents FROM tokens")
        self._identities = self._admins | {
            digest: Identity(
                token_principal(token_id),
                bool(admin),
                None if agents is None else frozenset(json.loads(agents)),
            )
            for digest, token_id, admin, agents in rows
        }


def _hash(token: bytes) -> bytes:
    return hashlib.sha256(token).digest()


def _shown(
    token_id: str, label: str, admin: int, scope: str | None, created: str
) -> dict[str, Any]:
    agents = None if scope is None else json.loads(scope)
    return {
        "id": token_id,
        "label": label,
        "admin": bool(admin),
        "agents": agents,
        "created": created,
    }
