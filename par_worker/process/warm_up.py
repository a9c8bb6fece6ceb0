"""Work that every worker would otherwise repeat, done once in the template and then shared."""

from importlib import import_module

import setproctitle
import yaml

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


def _typical(text: str, ctx: Context, names: list[str] | None = None) -> dict[str, int]:
    return {text: len(names or ())}


def warm_up() -> None:
    for module in _LOADED_LATE:
        import_module(module)
    signature = Signature(_typical, whole_body=False, streaming=False)
    signature.input_schema()
    signature.output_schema()
    yaml.safe_dump(Manifest(name="template", version="0").model_dump(mode="json"))
    setproctitle.setproctitle("par-template")
