"""Models with no supervisor, and so with no gateway: the ledger, and what SDKs are told."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from apkg_tools.manifest import Budget
from par_wire.errors import AgentError
from par_wire.models.endpoints import PROVIDERS, read_settings
from par_wire.models.ledger import Ledger, Reservation
from par_wire.models.ledger_tables import STEPS
from par_wire.models.messages import Spent

if TYPE_CHECKING:
    from par_worker._runtime.runtime import Runtime

_FILE = ".par-usage.db"
_NO_KEY = "unused"  # The SDKs insist on one.
logger = logging.getLogger("par_worker.model")


class WorkspaceLedger:
    _of_runtimes: ClassVar[dict["Runtime", "WorkspaceLedger"]] = {}

    def __init__(self, path: Path, budget: Budget) -> None:
        self._path = path
        self._budget = budget
        self._is_daily = (budget.tokens_per_day, budget.cost_per_day) != (None, None)
        self._saving = asyncio.Lock()
        try:
            self._db = _open(path)
        except sqlite3.Error as error:
            if self._is_daily:
                message = f"The day's budget can't be kept in {path}: {error}."
                raise AgentError("storage_failed", message, 507) from None
            self._db = _open(":memory:")
        self._ledger = Ledger(self._db)

    @classmethod
    def of(cls, runtime: "Runtime") -> "WorkspaceLedger":
        async def close() -> None:
            cls._of_runtimes.pop(runtime).close()

        if runtime not in cls._of_runtimes:
            cls._of_runtimes[runtime] = cls(runtime.workspace / _FILE, runtime.manifest.budget)
            runtime.on_shutdown(close)
        return cls._of_runtimes[runtime]

    def close(self) -> None:
        self._db.close()

    async def hold(self, reservation: Reservation) -> int | None:
        limit = await self._ledger.hold(reservation, lambda: self._budget)
        if self._is_daily:
            await asyncio.shield(self._save())
        return limit

    async def settle(self, reservation: Reservation, spent: Spent) -> None:
        self._ledger.settle(reservation, spent)
        await self._save()

    async def _save(self) -> None:
        def write(change: Callable[[sqlite3.Connection], None]) -> None:
            with closing(sqlite3.connect(self._path, timeout=30)) as db, db:
                change(db)

        async with self._saving:
            try:
                await self._ledger.save(lambda change: asyncio.to_thread(write, change))
            except sqlite3.Error as error:
                logger.warning("Could not store the tokens spent in %s: %s", self._path, error)


def _open(path: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(path, isolation_level=None)
    try:
        (version,) = db.execute("PRAGMA user_version").fetchone()
        if version > len(STEPS):
            raise sqlite3.DatabaseError("a later PAR wrote it")
        for number, step in enumerate(STEPS[version:], version + 1):
            db.executescript(f"BEGIN; {step} PRAGMA user_version = {number}; COMMIT;")
    except sqlite3.Error:
        db.close()
        raise
    return db


def sdk_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """In place of the gateway's: each SDK is sent straight to the first endpoint of its API."""
    try:
        endpoints = read_settings(environment, needs_name=False).endpoints
    except AgentError:
        return {}
    variables = {}
    for endpoint in reversed(endpoints):
        base = endpoint.url.removesuffix("/messages").removesuffix("/responses")
        if endpoint.speaks_anthropic:
            variables["ANTHROPIC_BASE_URL"] = base.removesuffix("/v1")
            variables["ANTHROPIC_API_KEY"] = endpoint.key or _NO_KEY
        else:
            variables["OPENAI_BASE_URL"] = variables["OPENAI_API_BASE"] = base
            variables["OPENAI_API_KEY"] = endpoint.key or _NO_KEY
    return variables


def only_key(environment: Mapping[str, str]) -> str:
    """The real key, if there is only one. One of several might be sent to the wrong provider."""
    variables = {**environment, **sdk_variables(environment)}
    keys = {variables[name] for name in PROVIDERS if variables.get(name)}
    if len(keys) > 1 and environment.get("MODEL_ENDPOINTS"):
        keys = {
            each.key or _NO_KEY for each in read_settings(environment, needs_name=False).endpoints
        }
    if len(keys) != 1:
        raise AgentError(
            "model_not_configured",
            "ctx.model.key needs `model: gateway` and a supervisor, or else exactly one key. "
            "Deploy the agent, or set MODEL_ENDPOINTS to one endpoint.",
            503,
        )
    return keys.pop()
