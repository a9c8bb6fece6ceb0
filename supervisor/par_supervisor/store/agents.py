"""Stored agents, with their packages and secrets."""

import json
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from apkg_tools.manifest import Manifest
from par_supervisor.store.database import transaction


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

    @property
    def name(self) -> str:
        return self.package.manifest.name


class KeptPackage(NamedTuple):
    digest: str
    dependencies: list[str]
    overrides: Mapping[str, str]  # Its agent's.


class AgentStore:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def agents(self) -> list[AgentRecord]:
        rows = self._db.execute(
            "SELECT digest, manifest, warnings, exports, previous_digest, offered_digest, bundled,"
            " overrides, stopped FROM agents JOIN packages USING (digest) ORDER BY name"
        )
        return [
            AgentRecord(
                _package(*row[:4]), row[4], row[5], bool(row[6]), json.loads(row[7]), bool(row[8])
            )
            for row in rows
        ]

    def package(self, digest: str) -> Package | None:
        row = self._db.execute(
            "SELECT digest, manifest, warnings, exports FROM packages WHERE digest = ?", (digest,)
        ).fetchone()
        return _package(*row) if row else None

    def version_of(self, digest: str | None) -> str | None:
        query = "SELECT json_extract(manifest, '$.version') FROM packages WHERE digest = ?"
        row = self._db.execute(query, (digest,)).fetchone() if digest else None
        return row[0] if row else None

    def kept_packages(self) -> list[KeptPackage]:
        """Each agent's package and the one before it, without parsing their manifests."""
        rows = self._db.execute(
            "SELECT packages.digest, json_extract(manifest, '$.dependencies'), overrides"
            " FROM agents JOIN packages ON packages.digest IN (agents.digest, previous_digest)"
        )
        parse = cache(json.loads)  # Most are alike.
        return [KeptPackage(row[0], parse(row[1]), parse(row[2])) for row in rows]

    def save(self, record: AgentRecord) -> None:
        package = record.package
        exports = None if package.exports is None else json.dumps(package.exports)
        with transaction(self._db):
            self._db.execute(
                "INSERT INTO packages VALUES (?, ?, ?, ?)"
                " ON CONFLICT DO UPDATE SET exports = coalesce(excluded.exports, exports)",
                (
                    package.digest,
                    package.manifest.model_dump_json(),
                    json.dumps(package.warnings),
                    exports,
                ),
            )
            self._db.execute(
                "REPLACE INTO agents VALUES (?, ?, ?, ?, ?, ?, ?)",
                (
                    record.name,
                    package.digest,
                    record.previous_digest,
                    record.offered_digest,
                    record.bundled,
                    json.dumps(dict(record.overrides)),
                    record.stopped,
                ),
            )

    def delete(self, name: str) -> None:
        with transaction(self._db):
            self._db.execute("DELETE FROM agents WHERE name = ?", (name,))
            self._db.execute("DELETE FROM secrets WHERE agent = ?", (name,))

    def forget_unused_packages(self) -> None:
        self._db.execute(
            "DELETE FROM packages WHERE digest NOT IN"
            " (SELECT digest FROM agents UNION SELECT coalesce(previous_digest, '') FROM agents)"
        )

    def secrets(self, agent: str) -> dict[str, str]:
        query = "SELECT key, value FROM secrets WHERE agent = ? ORDER BY key"
        return dict(self._db.execute(query, (agent,)))

    def set_secret(self, agent: str, key: str, value: str | None) -> None:
        if value is None:
            self._db.execute("DELETE FROM secrets WHERE agent = ? AND key = ?", (agent, key))
        else:
            self._db.execute("REPLACE INTO secrets VALUES (?, ?, ?)", (agent, key, value))


def _package(digest: str, manifest: str, warnings: str, exports: str | None) -> Package:
    return Package(
        digest,
        Manifest.model_validate_json(manifest),
        json.loads(warnings),
        None if exports is None else json.loads(exports),
    )
