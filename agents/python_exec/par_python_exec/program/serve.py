"""A session's loop: read a request, run it, reply."""

import contextlib
import importlib
import json
import os
import resource
import socket
import sys
from typing import Any

from par_python_exec.program import figures, frames, kernel
from par_python_exec.program.notebook import Notebook
from par_python_exec.program.values import preview


def serve(channel: socket.socket, notebook: Notebook, folder: str) -> None:
    """Answers requests until the worker closes the channel."""
    reader = frames.FrameReader()
    pid = os.getpid()
    if figures.BackendChooser not in sys.meta_path:
        sys.meta_path.insert(0, figures.BackendChooser)

    def send_png(png: bytes) -> None:
        if os.getpid() == pid:
            channel.sendall(frames.pack(frames.IMAGE, png))

    while data := channel.recv(65536):
        for _, payload in reader.feed(data):
            figures.send_png = send_png
            request = json.loads(payload.decode())
            reply = _answer(request, notebook, folder)
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):  # the code may have closed or replaced it
                    stream.flush()
            if os.getpid() != pid:  # the code forked, and the child reached the end of the cell
                os._exit(0)
            channel.sendall(_pack_reply(reply | {"id": request["id"]}))


def _answer(request: dict[str, Any], notebook: Notebook, folder: str) -> dict[str, Any]:
    if "code" not in request:
        return {"variables": notebook.variables()}
    if request["uploaded_code"]:
        importlib.invalidate_caches()
        forget_modules_in(folder)
    if request["data_limit"]:
        # A huge allocation then raises MemoryError, and the worker need not kill the session.
        kernel.set_limit(resource.RLIMIT_DATA, request["data_limit"], soft_only=True)
    if request["is_command"]:
        return notebook.run_command(request["code"], folder)
    return notebook.run(request["code"], request["context"], request["assigned"])


def _pack_reply(reply: dict[str, Any]) -> bytes:
    frame = frames.pack_json(frames.REPLY, reply)
    if len(frame) <= frames.MAX_FRAME and not frames.is_too_dense(frame):
        return frame
    # The size limits in `values` are estimates: JSON escapes can make text six times longer.
    result = f"Too large to return: {preview(reply.get('result'))}"
    return frames.pack_json(frames.REPLY, reply | {"result": result, "results": {}})


def forget_modules_in(folder: str) -> None:
    """Unloads the modules that came from this folder, so the next import reads them again."""
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(folder + os.sep):
            del sys.modules[name]
