"""What outlasts every reload: the data folder, the public socket, the cgroups and the keeper."""

import contextlib
import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from par_supervisor.core.data_folder import DataFolder
from par_supervisor.core.errors import CannotServe
from par_supervisor.core.handover import Descriptor, Part
from par_supervisor.core.settings import Settings, authority
from par_supervisor.reload.keeper import Keeper
from par_supervisor.reload.kept import connect_to_keeper
from par_supervisor.reload.predecessor import Predecessor
from par_supervisor.store.checks import check_before_serving
from par_supervisor.store.secrets_key import Keys
from par_supervisor.system.limits import Limiter
from par_supervisor.system.marks import Marks
from par_supervisor.system.reaper import Reaper
from par_wire.http.host import listen
from par_worker.sandbox.broker import Broker


@dataclass
class Foundation:
    data: DataFolder
    keys: Keys
    listener: socket.socket
    marks: Marks
    reaper: Reaper
    limiter: Limiter
    broker: Broker
    keeper: Keeper | None  # In the process that was started.
    link_to_keeper: Part

    def save(self) -> dict[str, Any]:
        data = self.data
        return {
            "listener": Descriptor(self.listener.fileno()),
            "folders": [str(data.sockets), str(data.temp)],
            "token": data.local_token,
            "serial": self.marks.last_serial,
            "cgroups": self.limiter.save(),
        }


def lay(
    settings: Settings,
    data: DataFolder,
    listener: socket.socket | None,
    stack: contextlib.AsyncExitStack,
) -> Foundation:
    """For a first start, with the folder locked. The stack takes it down again."""
    listener = stack.enter_context(listener or _listen(settings))
    marks = Marks(data.identity())
    marks.kill_all()
    check_before_serving(data)
    keys = Keys.read(data, settings.secrets_key_file)
    data.prepare()
    stack.callback(data.clean_up)
    reaper = stack.enter_context(contextlib.closing(Reaper()))
    stack.callback(marks.kill_all)
    limiter = Limiter(f"{data.identity():08x}")
    stack.push_async_callback(limiter.close)
    broker = stack.enter_context(contextlib.closing(Broker(str(data.sockets / "broker"))))
    keeper = Keeper(reaper, broker)
    part = Part(save=keeper.save, release=keeper.release)
    return Foundation(data, keys, listener, marks, reaper, limiter, broker, keeper, part)


def inherit(
    settings: Settings,
    data: DataFolder,
    predecessor: Predecessor,
    on_signal: Callable[[int], None],
    stack: contextlib.AsyncExitStack,
) -> Foundation:
    """After a reload. The keeper holds the folder's lock, and cleans up in the end."""
    parts = predecessor.state["parts"]
    saved, keys = parts["foundation"], Keys.read(data, settings.secrets_key_file)
    data.sockets, data.temp = map(Path, saved["folders"])
    data.local_token = saved["token"]
    marks = Marks(data.identity())
    marks.last_serial = saved["serial"]
    path = str(data.sockets / "broker")
    reaper, broker, part = connect_to_keeper(predecessor.keeper, parts["keeper"], path, on_signal)
    stack.callback(broker.close)
    stack.callback(reaper.close)
    limiter = Limiter(f"{data.identity():08x}", saved=saved["cgroups"])
    stack.push_async_callback(limiter.close)
    listener = stack.enter_context(socket.socket(fileno=saved["listener"]))
    return Foundation(data, keys, listener, marks, reaper, limiter, broker, None, part)


def _listen(settings: Settings) -> socket.socket:
    try:
        return listen(settings.host, settings.port)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        address = authority(settings.host, settings.port)
        raise CannotServe(
            f"Can't listen on {address}: {reason}. Choose another --port or --host."
        ) from None
