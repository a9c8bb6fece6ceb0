"""An agent's code, loaded: its exports and its own ASGI app."""

import inspect
from pathlib import Path
from typing import Any

from apkg_tools.errors import PackageError
from apkg_tools.manifest import Export, Manifest
from par_wire.errors import internal_export, unknown_export
from par_wire.http.asgi import ASGIApp
from par_wire.mcp import RAW
from par_wire.tickets import Caller
from par_worker._exports.durable import DurableExport
from par_worker._exports.loading import AgentCode, LoadError
from par_worker._exports.served import FunctionExport, ServedExport


class Agent:
    def __init__(self, manifest: Manifest, folder: Path) -> None:
        self.manifest = manifest
        if not manifest.runs_program:  # Or its modules could stand in for the worker's libraries.
            self.code = AgentCode(folder)
        self.exports: dict[str, ServedExport] = {
            declared.name: self._bind(declared, declared.handler)
            for declared in manifest.exports
            if declared.kind == "function" and declared.handler
        }
        for declared in manifest.exports:
            if declared.kind == "workflow" and manifest.workflow:
                self.exports[declared.name] = _workflow(declared, folder / manifest.workflow)
        for name, export in self.exports.items():
            if export.declared.durable is True:
                self.exports[name] = DurableExport(export)
        self.app: ASGIApp | None = None
        self.ui = _static_files(folder / manifest.ui) if manifest.ui else None

    async def load_app(self) -> None:
        if self.manifest.app:
            self.app = await _app_from(self.code.resolve(self.manifest.app))
        if self.manifest.rest:
            from fastapi import FastAPI  # Only here, since other agents' projects may lack it.

            self.app = self.app or FastAPI(title=self.manifest.name, version=self.manifest.version)
            await settle(self.code.resolve(self.manifest.rest)(self.app))

    def export(self, name: str, caller: Caller) -> ServedExport:
        export = self.exports.get(name)
        if export is None:
            public = [it.declared.name for it in self._listed() if not it.declared.internal]
            raise unknown_export(self.manifest.name, name, public)
        if export.declared.internal and caller.agent is None:
            raise internal_export(name)
        return export

    def export_of_run(self, name: str, caller: Caller) -> ServedExport:
        """The agent's own schedules and subscriptions may name an internal export."""
        return self.exports.get(name) or self.export(name, caller)

    def describe(self) -> list[dict[str, Any]]:
        return [export.describe() for export in self._listed()]

    def _listed(self) -> list[ServedExport]:
        return [export for name, export in self.exports.items() if not name.startswith(RAW)]

    def _bind(self, declared: Export, handler: str) -> FunctionExport:
        function = self.code.resolve(handler)
        try:
            return FunctionExport(declared, function)
        except (TypeError, NameError, ValueError, RuntimeError) as error:
            raise LoadError(f"{handler} can't be the export {declared.name!r}: {error}") from None


def _static_files(folder: Path) -> ASGIApp:
    from starlette.staticfiles import StaticFiles

    return StaticFiles(directory=folder, html=True)


def _workflow(declared: Export, file: Path) -> ServedExport:
    # Imported here, so that other agents don't pay for Jinja2 and the engine.
    from par_worker._workflow.engine import WorkflowExport

    try:
        return WorkflowExport(declared, file)
    except PackageError as error:
        raise LoadError(str(error)) from None


async def settle(result: Any) -> Any:
    """The result of a function that may be sync or async."""
    return await result if inspect.isawaitable(result) else result


async def _app_from(target: Any) -> ASGIApp:
    """The app that `target` is or makes. What can be called with no argument is a factory."""
    try:
        inspect.signature(target).bind()
    except TypeError:
        app = target
    else:
        is_factory = inspect.isroutine(target) or inspect.isclass(target)
        app = await settle(target()) if is_factory else target
    if not callable(app):
        raise LoadError(f"`app` must give an ASGI app, such as FastAPI(), but gave {app!r}.")
    if list(inspect.signature(app).parameters)[-1:] == ["start_response"]:
        raise LoadError(
            "`app` must give an ASGI app, but this one is WSGI, as Flask's is. Add a2wsgi to "
            "`dependencies`, and name `a2wsgi.WSGIMiddleware(app)` instead."
        )
    return app  # type: ignore[no-any-return]
