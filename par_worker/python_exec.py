"""A client for the python-exec agent. The caller needs `calls: [python-exec]` in its manifest."""

import uuid
from collections.abc import Mapping, Sequence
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
_TOO_OLD = "This python-exec is from an earlier PAR, and installs nothing. Deploy the current one."


class Session:
    """A new session, which is closed when its `async with` block ends.

    A durable run must use it within one step, since a crash loses the session's variables.

    With `dependencies`, or with `project` to say that its files are one, it gets an environment of
    its own. A call then raises CallError with the code `install_failed` if that can't be made, or
    `install_unavailable` if python-exec can make none, as when it has no supervisor.
    """

    def __init__(
        self, ctx: Context, *, dependencies: Sequence[str] = (), project: bool = False
    ) -> None:
        self.dependencies = dependencies
        self.project = project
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
        return await self._send("execute", files, {**fields, "code": code})

    async def run(
        self, command: str, *, files: Mapping[str, str | bytes | Binary] = {}, **fields: Any
    ) -> dict[str, Any]:
        """Runs a shell command in the session's folder. Returns the reply of `run_command`."""
        return await self._send("run_command", files, {**fields, "command": command})

    async def _send(
        self, export: str, files: Mapping[str, str | bytes | Binary], fields: dict[str, Any]
    ) -> dict[str, Any]:
        self._require_one_step()
        sent = {
            path: encode_file(content) if isinstance(content, bytes) else content
            for path, content in files.items()
        }
        if self.dependencies or self.project:
            fields = {"dependencies": self.dependencies, "project": self.project, **fields}
        request = {**fields, **self._identity, "files": sent}
        try:
            return dict(await self._ctx.call(_AGENT, export, request))
        except CallError as error:
            if _is_too_old_to_install(error):
                raise CallError("install_unavailable", 503, _AGENT, _TOO_OLD) from None
            raise

    def _require_one_step(self) -> None:
        if getattr(self._ctx, "steps", None):  # A stand-in for a Context may have only `call`.
            raise RuntimeError(_NOT_IN_A_STEP)


def _is_too_old_to_install(error: CallError) -> bool:
    return error.code == "invalid_input" and any(
        each.get("type") == "extra_forbidden" and each.get("field") in ("dependencies", "project")
        for each in error.details or ()
    )
