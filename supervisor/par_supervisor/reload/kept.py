"""The reaper and the broker of a supervisor that took over. Both leave the work to the keeper."""

import asyncio
import contextlib
import itertools
import json
import os
import socket
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from ipaddress import ip_address
from pathlib import Path
from typing import Any

from par_supervisor.core.handover import Descriptor, Part
from par_supervisor.core.movable_link import MovableLink
from par_supervisor.core.tasks import Tasks
from par_supervisor.reload import messages
from par_supervisor.reload.keeper import LARGEST_ORDER
from par_supervisor.system.reaper import Reaper
from par_worker.sandbox.broker import Broker, Network, Refusal, Rules

# Runs a command as an orphan, and writes its pid to a pipe.
_ORPHAN = """
import os, sys
pipe, *command = sys.argv[1:]
if pid := os.fork():
    os.write(int(pipe), b"%d" % pid)
else:
    os.close(int(pipe))
    os.setsid()
    os.execv(command[0], command)
"""


class KeptReaper(Reaper):
    def __init__(self, link: MovableLink, keeper: int) -> None:
        super().__init__(adopter=keeper)
        self._link = link
        self._tasks = Tasks()
        self._watched: dict[int, asyncio.Future[int]] = {}

    def adopt(self, pid: int) -> asyncio.Future[int]:
        self._tasks.start(self._link.ask(messages.Watch(pid)))
        return self._watched.setdefault(pid, self._loop.create_future())

    async def note_exit(self, message: messages.Exited) -> None:
        if exited := self._watched.pop(message.pid, None):
            exited.set_result(message.status)

    async def spawn_lasting(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        output: int,
        keep: Sequence[int],
        cwd: Path | str = "/",
    ) -> tuple[int, asyncio.Future[int]]:
        ours, theirs = os.pipe()
        with open(ours, "rb", buffering=0) as pipe:
            with open(theirs, "wb"):
                wrapped = [sys.executable, "-I", "-S", "-c", _ORPHAN, str(theirs), *command]
                parent = self.spawn(
                    wrapped, environment, output=output, keep=[*keep, theirs], cwd=cwd
                )
            if await asyncio.shield(parent[1]) != 0:
                return parent  # It could not fork, and has said why in the output.
            pid = int(pipe.read(20))
        return pid, self.adopt(pid)


class KeptBroker(Broker):
    """An order blocks the loop for the moment that the keeper's thread takes to answer."""

    def __init__(self, path: str, orders: socket.socket) -> None:
        self.path = path
        self.networks, self._forks = {}, {}
        self.orders: socket.socket | None = orders
        self._ids = itertools.count()

    def close(self) -> None:
        if self.orders is not None:
            self.orders.close()
            self.orders = None

    @contextlib.contextmanager
    def serving(self, mark: int, network: Network) -> Iterator[None]:
        with super().serving(mark, network):
            ports = {
                "private": network.declared,
                "public": network.public,
                "services": network.services,
            }
            rules = messages.rules_to_json(network.rules)
            declared = self._order(
                "serve", mark, rules=rules, **{k: [*v] for k, v in ports.items()}
            )
            for port, number, key in declared:
                network.declared[port].stand_for(number, bytes.fromhex(key))
            yield

    def set_rules(self, mark: int, rules: Rules) -> None:
        self._order("set_rules", mark, rules=messages.rules_to_json(rules))

    def add_fork(self, mark: int, folders: list[str], sockets: list[str]) -> None:
        self._order("add_fork", mark, folders=folders, sockets=sockets)

    def end(self, mark: int) -> None:
        super().end(mark)
        self._order("end", mark)

    async def note_refusal(self, it: messages.Refused) -> None:
        if network := self.networks.get(it.mark):
            address = ip_address(it.address) if it.address else None
            network.report(Refusal(it.reason, it.name, address, it.port))

    def _order(self, what: str, mark: int, **more: Any) -> Any:
        if self.orders is None:
            return []
        number = [os.getpid(), next(self._ids)]
        self.orders.send(json.dumps({"id": number, "do": what, "mark": mark, **more}).encode())
        # A successor that was killed may have left a reply unread.
        while (reply := json.loads(self.orders.recv(LARGEST_ORDER)))["id"] != number:
            pass
        if "errno" in reply:
            raise OSError(reply["errno"], os.strerror(reply["errno"]))
        return reply["result"]


def connect_to_keeper(
    pid: int, saved: dict[str, Any], broker_path: str, on_signal: Callable[[int], None]
) -> tuple[KeptReaper, KeptBroker, Part]:
    async def note_signal(message: messages.Signalled) -> None:
        on_signal(message.number)

    def save() -> dict[str, Any]:
        assert broker.orders is not None
        return {"link": link.save(), "broker": Descriptor(broker.orders.fileno())}

    def release() -> None:
        link.close()
        broker.close()

    link = MovableLink(trusts=True)
    reaper = KeptReaper(link, pid)
    broker = KeptBroker(broker_path, socket.socket(fileno=saved["broker"]))
    link.answer(
        {
            messages.Exited: reaper.note_exit,
            messages.Refused: broker.note_refusal,
            messages.Signalled: note_signal,
        }
    )
    link.load(saved["link"])
    tasks = Tasks()
    tasks.start(link.ask(messages.Serving(os.getpid())))
    part = Part(
        pause=link.pause,
        unsettled=lambda: None if link.is_settled() else "a message from the first process",
        save=save,
        release=release,
    )
    return reaper, broker, part
