"""What the process that was started goes on doing after its first reload.

It stays the parent of every worker and of each later supervisor, so they all die with it. It keeps
the broker too, which the kernel lets reach only into its own descendants.
"""

import asyncio
import contextlib
import json
import socket
import threading
from functools import partial
from typing import Any

from par_supervisor.core.errors import CannotServe
from par_supervisor.core.handover import Descriptor
from par_supervisor.core.tasks import Tasks
from par_supervisor.reload import messages
from par_supervisor.system.reaper import Reaper, describe_exit
from par_wire.errors import AgentError
from par_wire.link import Link
from par_wire.messages import Message
from par_worker.sandbox.broker import Broker, Network, Refusal

LARGEST_ORDER = 2**20


class Keeper:
    def __init__(self, reaper: Reaper, broker: Broker) -> None:
        self._reaper = reaper
        self._broker = broker
        self._loop = asyncio.get_running_loop()
        self._link = Link(trusts=True)
        self._link.answer({messages.Serving: self._note_serving, messages.Watch: self._watch})
        self._tasks = Tasks()
        self._watched: set[int] = set()
        self._serving: asyncio.Future[int] | None = None
        self._far_ends: list[socket.socket] = []

    def save(self) -> dict[str, Any]:
        if not self._far_ends:
            self._link_end, link = socket.socketpair()
            ours, orders = socket.socketpair(type=socket.SOCK_SEQPACKET)
            self._far_ends = [link, orders]
            # In a thread, since the successor gives its first orders while our loop is blocked.
            threading.Thread(target=self._take_orders, args=[ours], daemon=True).start()
        link, orders = self._far_ends
        return {
            "link": {"socket": Descriptor(link.fileno())},
            "broker": Descriptor(orders.fileno()),
        }

    def release(self) -> None:
        for end in self._far_ends:
            end.close()
        for mark, network in self._broker.networks.copy().items():
            network.report = partial(self._report, mark)
        self._opened = self._tasks.start(self._link.open(self._link_end))

    def pass_signal(self, number: int) -> None:
        self._tell(messages.Signalled(number))

    async def until_par_ends(self) -> None:
        """Only the serving supervisor holds the link's far end, so this outlasts its reloads."""
        await self._link.closed.wait()
        status = await self._serving if self._serving else 1
        await self._tasks.close()
        if status != 0:
            raise CannotServe(f"The supervisor that took over at a reload {describe_exit(status)}.")

    async def _note_serving(self, message: messages.Serving) -> None:
        self._serving = self._reaper.adopt(message.pid)

    async def _watch(self, message: messages.Watch) -> None:
        def report(exited: asyncio.Future[int]) -> None:
            self._watched.remove(message.pid)
            self._tell(messages.Exited(message.pid, exited.result()))

        if message.pid not in self._watched:
            self._watched.add(message.pid)
            self._reaper.adopt(message.pid).add_done_callback(report)

    def _tell(self, message: Message[None]) -> None:
        async def tell() -> None:
            await asyncio.shield(self._opened)
            with contextlib.suppress(AgentError):
                await self._link.ask(message)

        self._tasks.start(tell())

    def _report(self, mark: int, refusal: Refusal) -> None:
        """The broker's threads call this. It drops what a flood would pile up."""
        reason, name, address, port = refusal
        message = messages.Refused(mark, reason, name, str(address) if address else None, port)
        if len(self._tasks) < 1000:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._tell, message)

    def _take_orders(self, orders: socket.socket) -> None:
        with orders, contextlib.suppress(ConnectionError):
            while packet := orders.recv(LARGEST_ORDER):
                order = json.loads(packet)
                try:
                    reply = {"result": self._carry_out(order)}
                except OSError as error:
                    reply = {"errno": error.errno}
                orders.send(json.dumps({"id": order["id"], **reply}).encode())

    def _carry_out(self, order: dict[str, Any]) -> Any:
        mark, networks = order["mark"], self._broker.networks
        if order["do"] == "end":
            return self._broker.end(mark)
        if order["do"] == "add_fork":
            return self._broker.add_fork(mark, order["folders"], order["sockets"])
        rules = messages.rules_from_json(order["rules"])
        if order["do"] == "set_rules":
            return self._broker.set_rules(mark, rules)
        if mark not in networks:  # One that was handed over keeps its rules, names and ports.
            ports = {kind: order[kind] for kind in ("private", "public", "services")}
            networks[mark] = Network(rules, partial(self._report, mark), **ports)
        return [[port, it.number, it.key.hex()] for port, it in networks[mark].declared.items()]
