"""The calls that old supervisors still carry, as the serving one sees them."""

import asyncio
import socket
from collections import Counter
from collections.abc import Mapping
from typing import Any

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.fleet import Fleet
from par_supervisor.api.host import Host
from par_supervisor.core.handover import Descriptor, Part
from par_supervisor.core.movable_link import MovableLink, pause_all
from par_supervisor.reload.messages import Carrying, Verdicts
from par_wire.errors import AgentError
from par_wire.messages import Cause

_MOST_OLD = 8


def calls_by_mark(fleet: Fleet) -> dict[int, int]:
    """This process's own, without its runs, which move to the successor."""
    workers = fleet.shared.launcher.workers.items()
    return {mark: count for mark, worker in workers if (count := worker.client.own_calls)}


class _OldSupervisor(MovableLink):
    """Its calls count as ours, so that no worker idles or retires under them."""

    def __init__(self, host: Host, serving: asyncio.Event, saved: dict[str, Any]) -> None:
        super().__init__(trusts=True)
        self.calls: Counter[int] = Counter()
        self.has_reported = not saved.get("is_latest")
        self._is_latest = bool(saved.get("is_latest"))
        self._fleet = host.services.fleet
        self._policy = host.services.access.policy
        self._may_answer = serving
        self._parts = host.handover.parts
        self._agents: dict[int, ManagedAgent] = {}
        self.answer({Carrying: self._take_report})
        self.load(saved["link"])
        self._count({int(mark): count for mark, count in saved["calls"].items()})

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._count({})

    async def _take_report(self, report: Carrying) -> Verdicts:
        await self._may_answer.wait()
        self.has_reported = True
        self._count(report.calls)
        for name in report.reports.keys() & self._parts:
            self._parts[name].take_report(report.reports[name])
        return Verdicts([self._refusal(*check) for check in report.checks], self._is_latest)

    def _refusal(self, method: str, *arguments: Any) -> Cause | None:
        try:
            getattr(self._policy, method)(*arguments)
        except AgentError as refusal:
            return Cause.of(refusal)
        except (AttributeError, TypeError):  # This release's policy has no such question.
            return Cause("replaced", "PAR was reloaded, and can't vouch for this call.", 503)
        return None

    def _count(self, calls: Mapping[int, int]) -> None:
        workers = self._fleet.shared.launcher.workers
        for mark in {*calls, *self.calls}:
            worker = workers.get(mark)
            count = calls.get(mark, 0) if worker else 0
            change = count - self.calls.pop(mark, 0)
            if worker is not None:
                self._agents[mark] = self._fleet.agents[worker.revision.manifest.name]
                worker.client.count_carried(change)
            if agent := self._agents.get(mark):
                agent.router.in_flight += change
            if count:
                self.calls[mark] = count
            else:
                self._agents.pop(mark, None)


class Carried:
    def __init__(self, host: Host) -> None:
        self.serving = asyncio.Event()
        self._host = host
        self._links: list[_OldSupervisor] = []
        # The successor's end of the link on which this supervisor will report in its turn.
        self.own_link: socket.socket | None = None

    def part(self) -> Part:
        return Part(
            busy=self._busy,
            pause=lambda paused: pause_all(self._links, paused),
            unsettled=lambda: None if all(it.is_settled() for it in self._living()) else "a report",
            save=self._save,
            load=lambda saved: self._links.extend(
                _OldSupervisor(self._host, self.serving, each) for each in saved
            ),
            release=self._release,
        )

    def _release(self) -> None:
        for link in self._links:
            link.close()

    def _living(self) -> list[_OldSupervisor]:
        return [link for link in self._links if not link.closed.is_set()]

    def _busy(self) -> str | None:
        if len(self._living()) >= _MOST_OLD:
            return f"the streams that {_MOST_OLD} earlier supervisors are still finishing"
        return None if all(link.has_reported for link in self._living()) else "the last reload"

    def _save(self) -> list[dict[str, Any]]:
        assert self.own_link is not None
        own = {"link": {"socket": Descriptor(self.own_link.fileno())}, "is_latest": True}
        earlier = [{"link": link.save(), "calls": link.calls} for link in self._living()]
        return [*earlier, own | {"calls": calls_by_mark(self._host.services.fleet)}]
