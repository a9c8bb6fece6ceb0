"""Work that every worker would otherwise repeat, done once in the template and then shared."""

import ctypes
from collections.abc import AsyncIterator
from importlib import import_module

import setproctitle
import yaml
from pydantic import BaseModel

from apkg_tools.manifest import Manifest
from par_worker.context import Context
from par_worker.signature import Signature

_LOADED_LATE = (
    "par_worker.process.main",
    "anyio._backends._asyncio",
    "encodings.idna",
    "fastapi.responses",
    "uvicorn.protocols.websockets.auto",
)
# Python rewrites a function's bytecode during its first runs, which in a fork copies the page.
_REHEARSALS = 10
_BYTES_PER_SIZE = 32 * 1024


def warm_up() -> None:
    for module in _LOADED_LATE:
        import_module(module)
    for _ in range(_REHEARSALS):
        _rehearse()
    setproctitle.setproctitle("par-template")


def fill_holes() -> None:
    """Use up the heap's scattered free blocks, or a fork would copy a page for each it took."""
    for allocate, sizes in (
        (ctypes.pythonapi.PyObject_Malloc, range(512, 0, -16)),
        (ctypes.CDLL(None).malloc, (4096, 1024, 256, 64, 24)),
    ):
        for size in sizes:
            for _ in range(_BYTES_PER_SIZE // size):
                allocate(ctypes.c_size_t(size))


def _rehearse() -> None:
    class Message(BaseModel):
        text: str
        count: int = 1

    def by_field(text: str, ctx: Context, names: list[str] | None = None) -> dict[str, int]:
        return {text: len(names or ())}

    async def by_model(message: Message) -> AsyncIterator[Message]:
        yield message

    for handler in (by_field, by_model):
        signature = Signature(handler, whole_body=False, streaming=handler is by_model)
        signature.input_schema()
        signature.output_schema()
    yaml.safe_dump(Manifest(name="template", version="0").model_dump(mode="json"))
