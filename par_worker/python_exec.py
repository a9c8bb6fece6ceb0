"""A client for the python-exec agent. The caller needs `calls: [python-exec]` in its manifest."""

import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

from par_worker import CallError, Context
from par_worker.files import Binary, encode_file

_AGENT = "python-exec"
_CLOSE_SECONDS = 2.0
_NOT_IN_A_STEP = (
    "A replay can't bring back a python-exec session. In a durable run, put the whole "
    "`async with Session(ctx)` block in a function, and call that with `ctx.run.step`."
)


class Session:
    """A new session, which is closed when its `async with` block ends.

    A durable run must use it within one step, since a crash loses the session's variables.
    """

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._identity = {"session_id": f"{ctx.agent.name}-{uuid.uuid4().hex}"}

    async def __aenter__(self) -> Self:
        self._require_one_step()
        return self

    async def __aexit__(self, *exception: object) -> None:
        with suppress(CallError):  # python-exec expires a session that we fail to close.
            await self._ctx.call(_AGENT, "close_session", self._identity, timeout=_CLOSE_SECONDS)

    async def execute(
        self, code: str, *, files: Mapping[str, str | bytes | Binary] = {}, **fields: Any
    ) -> dict[str, Any]:
        """Returns the reply of the `execute` export, whose other inputs go in `fields`.

        Code that fails gives `success: false`. CallError means that python-exec could not run it.
        """
        self._require_one_step()
        sent = {
            path: encode_file(content) if isinstance(content, bytes) else content
            for path, content in files.items()
        }
        request = {**fields, **self._identity, "code": code, "files": sent}
        return dict(await self._ctx.call(_AGENT, "execute", request))

    def _require_one_step(self) -> None:
        if getattr(self._ctx, "steps", None):  # A stand-in for a Context may have only `call`.
            raise RuntimeError(_NOT_IN_A_STEP)
