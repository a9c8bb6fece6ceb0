"""An agent's stored record, and what follows from it: its versions, exports and rights."""

from collections.abc import Mapping

from par_supervisor.agents.tickets import TicketIssuer
from par_supervisor.agents.versions import Versions
from par_supervisor.agents.watch import Watch
from par_supervisor.store.agents import AgentRecord, AgentStore
from par_supervisor.store.revision import Revision


class StoredAgent:
    """`ManagedAgent` adds the workers."""

    def __init__(self, record: AgentRecord, store: AgentStore, watch: Watch) -> None:
        self.name = record.name
        self.tickets = TicketIssuer(self.name)
        self.watch = watch
        self._records = store
        self._coming: Versions | None = None  # What new workers are being started for.
        self._adopt(record, self._versions(record, None))

    @property
    def canary(self) -> Revision | None:
        """It is gone from the moment of a verdict, before that is stored."""
        return None if self.watch.verdict else self.versions.canary

    def governing(self, revision: Revision) -> Revision:
        """The newest revision on that one's side of a canary. Its workers are held to this."""
        newest = self._coming or self.versions
        for each in (*newest.all, *self.versions.all[1:]):
            if each.package.digest == revision.package.digest:
                return each
        return newest.main

    def _versions(self, record: AgentRecord, secrets: Mapping[str, str] | None) -> Versions:
        stored = self._records.secrets
        return Versions.of(record, stored(self.name) if secrets is None else secrets)

    async def _store(
        self, record: AgentRecord, versions: Versions, secrets: Mapping[str, str] | None
    ) -> None:
        # A restart stores nothing, and so works on a full disk.
        if record != self.record or record.package.exports is None or secrets is not None:
            await self._records.save(record, secrets)
        self._adopt(record, versions)

    def _adopt(self, record: AgentRecord, versions: Versions) -> None:
        self.record, self.versions, self.revision = record, versions, versions.main
        self.catalogue = versions.catalogue()
        self.watch.follow(record)
        self._derive_rights()

    def _derive_rights(self) -> None:
        coming = self._coming or self.versions
        self.rights = self.versions.rights(coming, self.catalogue, self.tickets.principals)
