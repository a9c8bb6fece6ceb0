"""Imports the agent, and learns or checks on the way what a template may load for it."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from apkg_tools.manifest import Manifest
from par_wire.messages import Imported
from par_wire.spec import EXIT_WRONG_TEMPLATE, WorkerSpec
from par_worker._exports.loading import AgentCode


def import_agent(spec: WorkerSpec, manifest: Manifest) -> Imported | None:
    """What it imported, if the supervisor wants to know."""
    try:
        return _import(spec, manifest)
    except BaseException:
        if spec.forked:  # The template may be the cause. If not, a new interpreter reports it.
            _start_afresh()
        raise


def _import(spec: WorkerSpec, manifest: Manifest) -> Imported | None:
    code = AgentCode(Path(spec.package))
    if not spec.record_imports:
        code.import_all(manifest)
        return None
    from par_worker._exports.imports import ImportRecorder

    # A fork records only if its template's list comes from another version of the agent.
    if spec.forked and not _imports_as_before(spec, code.roots):
        _start_afresh()
    recorder = ImportRecorder(spec, _start_afresh if spec.forked else lambda: None)
    with recorder.recording():
        code.import_all(manifest)
    return recorder.result()


def _imports_as_before(spec: WorkerSpec, roots: list[str]) -> bool:
    """Whether it has all of that version's imports, and no module that hides a loaded library."""
    from par_worker._exports.import_watch import code_folders
    from par_worker._exports.imports import import_statements

    folders = code_folders(spec)
    own = {name.partition(".")[0] for root in (*roots, *folders) for name in os.listdir(root)}
    return own.isdisjoint(sys.modules) and all(
        any({*checksums} <= {*import_statements(folder + path)} for folder in folders)
        for path, checksums in spec.known_imports.items()
    )


def _start_afresh() -> NoReturn:
    os._exit(EXIT_WRONG_TEMPLATE)
