"""Work that every worker would otherwise repeat, done once in the template and then shared."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from importlib import import_module
from typing import Any

import setproctitle
import yaml
from pydantic import BaseModel

from apkg_tools.manifest import Manifest
from par_worker._exports.signature import Signature
from par_worker._runtime.event_loop import may_be_patched
from par_worker.context import Context

_LOADED_LATE = (
    "par_worker._process.main",
    "anyio._backends._asyncio",
    "encodings.idna",
    "grpc_health.v1.health",
    "grpc_reflection.v1alpha.reflection",
    # A worker imports these only if its agent uses them, and many do.
    "fastapi.responses",
    "starlette.staticfiles",
    "uvicorn",
    "par_wire.http.websocket_connection",
)
# Python rewrites a function's bytecode during its first runs, which in a fork copies the page.
_REHEARSALS = 10


def warm_up() -> None:
    for module in _LOADED_LATE:
        with suppress(ImportError):  # An environment of its own may lack it.
            import_module(module)
    for _ in range(_REHEARSALS):
        _rehearse()
    setproctitle.setproctitle("par-template")


async def _wait_for_a_task() -> None:
    async with asyncio.timeout(None):
        await asyncio.wait([asyncio.create_task(asyncio.sleep(0))])


def _rehearse() -> None:
    class Message(BaseModel):
        text: str
        count: int = 1

    def by_field(text: str, ctx: Context, names: list[str] | None = None) -> dict[str, Any]:
        return {text: len(names or ())}

    async def by_model(message: Message) -> AsyncIterator[Message]:
        yield message

    for handler in (by_field, by_model):
        signature = Signature(handler, whole_body=False, streaming=handler is by_model)
        signature.schemas()
        signature.encode({"text": 1})
    may_be_patched(sys.path)
    # Not asyncio.run, after which `asyncio.get_event_loop` would make no loop for an entrypoint.
    with closing(asyncio.SelectorEventLoop()) as loop:
        loop.run_until_complete(_wait_for_a_task())
    yaml.safe_dump(Manifest(name="template", version="0").model_dump(mode="json"))
