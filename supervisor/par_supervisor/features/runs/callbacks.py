"""Tells a run's `callback_url` when it waits or ends, as Standard Webhooks specifies.

The message is stored in the same commit as the change of state, so no restart loses it.
"""

import asyncio
import base64
import contextlib
import hmac
import json
import logging
import ssl
import time
from collections.abc import Collection
from functools import cached_property, partial
from typing import Any

from par_supervisor.auth.policy import Policy
from par_supervisor.core.callback_hosts import CallbackHost
from par_supervisor.core.settings import Settings
from par_supervisor.features.runs.changes import Changes
from par_supervisor.features.runs.journal import Journal
from par_supervisor.features.runs.queries import Queries
from par_wire.backoff import backoff
from par_wire.errors import AgentError

_LONGEST_URL = 2048
_AT_ONCE = 8  # For each host, so that a slow one holds up no other.
_TIMEOUT = 15.0
_LONGEST_DELAY = 3600.0
_GIVE_UP_AFTER = 3 * 86400.0
_GONE = 410
_NEWER = "SELECT id, url FROM callbacks WHERE id > ? ORDER BY id LIMIT 500"
# A run's messages go in order.
_NEXT = """
    SELECT * FROM callbacks AS this WHERE host = ?
    AND NOT EXISTS (SELECT 1 FROM callbacks WHERE run = this.run AND id < this.id)
    ORDER BY not_before LIMIT ?
"""
log = logging.getLogger("par")


def callback_host(url: str, allowed: Collection[CallbackHost]) -> str:
    """The entry of --allow-callback that covers this URL. Raises if there is none."""
    import httpx2  # Its own reading of a URL, since it is what connects. Few supervisors need it.

    try:
        parsed = httpx2.URL(url if len(url) <= _LONGEST_URL else "")
        name = parsed.raw_host.decode()
    except (httpx2.InvalidURL, UnicodeError):
        parsed, name = httpx2.URL(), ""
    if parsed.scheme not in ("http", "https") or not name or parsed.userinfo:
        message = (
            f"callback_url must be an http or https URL of at most {_LONGEST_URL:,} characters, "
            "with no user in it."
        )
        raise AgentError("invalid_input", message, 422)
    port = {"http": 80, "https": 443}[parsed.scheme] if parsed.port is None else parsed.port
    for host in allowed:
        if host.name == name and host.port in (None, port):
            return str(host)
    wanted = CallbackHost(name, port)
    message = f"Callbacks to {wanted} are not allowed. Serve with: --allow-callback {wanted}"
    raise AgentError("callback_not_allowed", message, 422)


class Callbacks:
    def __init__(
        self, journal: Journal, queries: Queries, settings: Settings, policy: Policy
    ) -> None:
        self._policy = policy
        self._journal = journal
        self._queries = queries
        self._settings = settings
        self._stored = asyncio.Event()
        self._news: dict[str, asyncio.Event] = {}  # By host.
        journal.on_commit.append(self._note)

    def secret_of(self, principal: str) -> str:
        """Each principal has its own, so none can forge a message to another's receiver."""
        return f"whsec_{base64.b64encode(self._key_of(principal)).decode()}"

    async def run(self) -> None:
        """Gives each new message to its host's sender. After a start, all count as new."""
        async with asyncio.TaskGroup() as senders:
            after = 0
            while True:
                self._stored.clear()
                if rows := self._queries.rows(_NEWER, (after,)):
                    hosts = [(self._host_of(row["url"]), row["id"]) for row in rows]
                    await self._journal.write_with_retry(partial(_assign, hosts=hosts))
                    after = rows[-1]["id"]
                    for host in {host for host, _ in hosts if host}:
                        if host not in self._news:
                            self._news[host] = asyncio.Event()
                            senders.create_task(self._serve(host))
                        self._news[host].set()
                else:
                    await self._stored.wait()

    def _host_of(self, url: str) -> str | None:
        try:
            return callback_host(url, self._settings.allow_callback)
        except AgentError as refusal:
            log.warning("A run's callback was dropped. %s", refusal.message)
            return None

    def _note(self, changes: Changes) -> None:
        if changes.callbacks:
            self._stored.set()

    async def _serve(self, host: str) -> None:
        while True:
            self._news[host].clear()
            rows, now = self._queries.rows(_NEXT, (host, _AT_ONCE)), time.time()
            if due := [row for row in rows if row["not_before"] <= now]:
                await asyncio.gather(*map(self._deliver, due))
                continue
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(rows[0]["not_before"] - now if rows else None):
                    await self._news[host].wait()

    async def _deliver(self, row: Any) -> None:
        problem = None
        if self._policy.may_call(row["principal"], json.loads(row["body"])["data"]["agent"]):
            problem = await self._post(row)
        else:
            log.warning("The callback of %s was dropped: its token may not read it.", row["run"])
        delay = backoff(self._settings.retry_delay, row["tries"], _LONGEST_DELAY)
        again = problem not in (None, _GONE) and time.time() < row["created"] + _GIVE_UP_AFTER
        if problem and not (again and row["tries"]):
            what_next = "PAR keeps trying for three days" if again else "PAR gave up"
            log.warning("The callback of %s failed (%s). %s.", row["run"], problem, what_next)
        settle = partial(_settle, number=row["id"], retry_at=time.time() + delay if again else None)
        await self._journal.write_with_retry(settle)

    async def _post(self, row: Any) -> int | str | None:
        """None if the receiver took it, or else its status or the failure."""
        import httpx2

        name, now, body = f"msg_{row['run']}_{row['id']}", str(int(time.time())), row["body"]
        signed = f"{name}.{now}.".encode() + body
        signature = base64.b64encode(hmac.digest(self._key_of(row["principal"]), signed, "sha256"))
        headers = {
            "content-type": "application/json",
            "webhook-id": name,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{signature.decode()}",
        }
        try:
            async with (
                asyncio.timeout(_TIMEOUT),
                httpx2.AsyncClient(verify=self._tls, trust_env=False, timeout=None) as client,
                client.stream("POST", row["url"], content=body, headers=headers) as reply,
            ):
                return None if reply.is_success else reply.status_code
        except Exception as error:
            return type(error).__name__

    def _key_of(self, principal: str) -> bytes:
        key = self._queries.rows("SELECT key FROM callback_key")[0][0]
        return hmac.digest(key, principal.encode(), "sha256")

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()


def _assign(changes: Changes, hosts: list[tuple[str | None, int]]) -> None:
    changes.db.executemany("UPDATE callbacks SET host = ? WHERE id = ?", hosts)
    changes.db.executemany("DELETE FROM callbacks WHERE ? IS NULL AND id = ?", hosts)


def _settle(changes: Changes, number: int, retry_at: float | None) -> None:
    if retry_at is None:
        changes.db.execute("DELETE FROM callbacks WHERE id = ?", (number,))
    else:
        later = "UPDATE callbacks SET tries = tries + 1, not_before = ? WHERE id = ?"
        changes.db.execute(later, (retry_at, number))
