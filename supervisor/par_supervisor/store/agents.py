"""Stored agents, with their packages and secrets."""

import json
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, NamedTuple, Self

from apkg_tools.manifest import Manifest
from par_supervisor.store import rollouts
from par_supervisor.store.allowances import read_allowance
from par_supervisor.store.audit import AuditTrail
from par_supervisor.store.failures import FailureStore
from par_supervisor.store.rollouts import Counts, Rollout
from par_supervisor.store.secrets_key import Key
from par_supervisor.store.writer import Writer
from par_wire.models import ledger_tables


@dataclass(frozen=True)
class Package:
    digest: str
    manifest: Manifest
    warnings: list[str]
    exports: list[dict[str, Any]] | None = None


@dataclass(frozen=True)
class AgentRecord:
    package: Package
    previous_digest: str | None = None
    offered_digest: str | None = None
    bundled: bool = False
    overrides: Mapping[str, str] = field(default_factory=dict)
    stopped: bool = False
    applied_by: str | None = None  # The fleet file that may prune it.
    rollout: Rollout | None = None
    canary: Package | None = None  # The package that `rollout` names.
    verdict: str | None = None  # Why PAR undid the last rollout.

    @property
    def name(self) -> str:
        return self.package.manifest.name

    def without_rollout(self) -> Self:
        return replace(self, rollout=None, canary=None, verdict=None)

    def having_started(self, package: Package) -> Self:
        """With what the workers of its own package, or of its canary, have shown."""
        if package.digest == self.package.digest:
            return replace(self, package=package)
        return replace(self, canary=package)


class KeptPackage(NamedTuple):
    digest: str
    dependencies: list[str]
    overrides: Mapping[str, str]  # Its agent's.


class AgentStore:
    def __init__(self, db: sqlite3.Connection, writer: Writer, secrets_key: Key) -> None:
        self.secrets_key = secrets_key
        self._db = db
        self.failures = FailureStore(db, writer)
        self._writer = writer
        self.audit = AuditTrail(db, writer)

    def agents(self) -> list[AgentRecord]:
        rows = self._db.execute(
            "SELECT digest, manifest, warnings, exports, previous_digest, offered_digest, bundled,"
            " overrides, stopped, applied_by FROM agents JOIN packages USING (digest) ORDER BY name"
        )
        records = [
            AgentRecord(
                _package(*row[:4]),
                row[4],
                row[5],
                bool(row[6]),
                json.loads(row[7]),
                bool(row[8]),
                row[9],
            )
            for row in rows
        ]
        return [self._with_rollout(record) for record in records]

    def _with_rollout(self, record: AgentRecord) -> AgentRecord:
        rollout, verdict = rollouts.read_rollout(self._db, record.name)
        canary = self.package(rollout.canary) if rollout and rollout.canary else None
        return replace(record, rollout=rollout, canary=canary, verdict=verdict)

    def rollout_counts(self, name: str, rollout: Rollout) -> list[Counts]:
        return rollouts.read_counts(self._db, name, rollout)

    async def save_rollout_counts(self, name: str, rollout: Rollout, counts: list[Counts]) -> None:
        await self._writer.write(lambda db: rollouts.write_counts(db, name, rollout, counts))

    def package(self, digest: str) -> Package | None:
        row = self._db.execute(
            "SELECT digest, manifest, warnings, exports FROM packages WHERE digest = ?", (digest,)
        ).fetchone()
        return _package(*row) if row else None

    def allowance(self, name: str) -> Manifest | None:
        return read_allowance(self._db, name)

    def version_of(self, digest: str | None) -> str | None:
        query = "SELECT json_extract(manifest, '$.version') FROM packages WHERE digest = ?"
        row = self._db.execute(query, (digest,)).fetchone() if digest else None
        return row[0] if row else None

    def kept_packages(self) -> list[KeptPackage]:
        """Each agent's packages: its own, the one before, its canary and those of its runs."""
        rows = self._db.execute(
            "SELECT packages.digest, json_extract(manifest, '$.dependencies'), overrides"
            " FROM packages JOIN agents ON name = json_extract(manifest, '$.name')"
        )
        parse = cache(json.loads)  # Most are alike.
        return [KeptPackage(row[0], parse(row[1]), parse(row[2])) for row in rows]

    async def save(self, record: AgentRecord, secrets: Mapping[str, str] | None = None) -> None:
        """Any `secrets` replace all of the agent's, in the same commit."""

        def write(db: sqlite3.Connection) -> None:
            save_agent(db, record)
            if secrets is not None:
                db.execute("DELETE FROM secrets WHERE agent = ?", (record.name,))
                for key, value in secrets.items():
                    stored = self.secrets_key.encrypt(record.name, key, value)
                    db.execute("INSERT INTO secrets VALUES (?, ?, ?)", (record.name, key, stored))

        version, digest = record.package.manifest.version, record.package.digest
        await self.audit.write(write, version=version, digest=digest)

    async def delete(self, name: str) -> None:
        """Its record, secrets, failures, token counts and model calls."""

        def delete(db: sqlite3.Connection) -> None:
            digests = _digests_of(db, name)
            rollouts.write_rollout(db, name, None, None)
            db.execute("DELETE FROM agents WHERE name = ?", (name,))
            db.execute("DELETE FROM secrets WHERE agent = ?", (name,))
            db.execute("DELETE FROM failures WHERE agent = ?", (name,))
            _forget_packages(db, digests)
            db.execute("DELETE FROM model_calls WHERE agent = ?", (name,))
            ledger_tables.delete(db, name)

        await self.audit.write(delete)

    def secrets(self, agent: str) -> dict[str, str]:
        """A damaged value counts as not set. The start's log and `doctor` name it."""
        query = "SELECT key, value FROM secrets WHERE agent = ? ORDER BY key"
        return {
            key: value
            for key, stored in self._db.execute(query, (agent,))
            if (value := self.secrets_key.decrypt(agent, key, stored)) is not None
        }

    def names_with_secrets(self) -> set[str]:
        return {row[0] for row in self._db.execute("SELECT DISTINCT agent FROM secrets")}

    async def set_secret(self, agent: str, key: str, value: str | None) -> None:
        def write(db: sqlite3.Connection) -> None:
            if value is None:
                db.execute("DELETE FROM secrets WHERE agent = ? AND key = ?", (agent, key))
            else:
                stored = self.secrets_key.encrypt(agent, key, value)
                db.execute("REPLACE INTO secrets VALUES (?, ?, ?)", (agent, key, stored))

        await self.audit.write(write)


def save_agent(db: sqlite3.Connection, record: AgentRecord) -> None:
    package, before = record.package, _digests_of(db, record.name)
    for each in filter(None, (package, record.canary)):
        _save_package(db, each)
    db.execute(
        "REPLACE INTO agents VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (
            record.name,
            package.digest,
            record.previous_digest,
            record.offered_digest,
            record.bundled,
            json.dumps(dict(record.overrides)),
            record.stopped,
            record.applied_by,
        ),
    )
    rollouts.write_rollout(db, record.name, record.rollout, record.verdict)
    _forget_packages(db, before - _digests_of(db, record.name))


def _save_package(db: sqlite3.Connection, package: Package) -> None:
    exports = None if package.exports is None else json.dumps(package.exports)
    db.execute(
        "INSERT INTO packages VALUES (?, ?, ?, ?)"
        " ON CONFLICT DO UPDATE SET exports = coalesce(excluded.exports, exports),"
        " warnings = iif(excluded.exports IS NULL, warnings, excluded.warnings)",
        (package.digest, package.manifest.model_dump_json(), json.dumps(package.warnings), exports),
    )


def _digests_of(db: sqlite3.Connection, name: str) -> set[str]:
    query = (
        "SELECT agents.digest, previous_digest, rollouts.digest"
        " FROM agents LEFT JOIN rollouts ON agent = name WHERE name = ?"
    )
    return set(filter(None, db.execute(query, (name,)).fetchone() or ()))


def _forget_packages(db: sqlite3.Connection, digests: set[str]) -> None:
    """A package holds its agent's name, so no other agent can be using it."""
    db.executemany(  # One that a run began on goes when the last such run ends.
        "DELETE FROM packages WHERE digest = ?1"
        " AND NOT EXISTS (SELECT 1 FROM runs WHERE digest = ?1)",
        [(digest,) for digest in digests],
    )


def _package(digest: str, manifest: str, warnings: str, exports: str | None) -> Package:
    return Package(
        digest,
        Manifest.model_validate_json(manifest),
        json.loads(warnings),
        None if exports is None else json.loads(exports),
    )
