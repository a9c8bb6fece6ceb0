"""Runs a pod as an ordinary standalone agent: builds its manifest, and provides its export."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from fastapi import FastAPI

from apkg_tools.errors import PackageError
from apkg_tools.manifest import ALL_AGENTS, Export, Manifest
from apkg_tools.manifest.keys import MANIFEST
from apkg_tools.manifest.surfaces import WORKFLOW_EXPORT
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.nodes import Node
from apkg_tools.parsing.scalars import as_dns_label
from par_worker._pod.config import ConfigFile
from par_worker._pod.driver import Driver
from par_worker._pod.model_name import served_models
from par_worker._workflow.engine import FOREVER, Engine
from par_worker._workflow.files import OWN_FOLDER
from par_worker.context import Context


class Pod:
    def __init__(self, variables: Mapping[str, str]) -> None:
        mode = _mode(variables.get("AGENT_MODE") or "service")
        file = _workflow_file(Path(variables.get("AGENT_CODE_PATH") or "/config").absolute())
        self.workspace = Path(variables.get("WORKSPACE_PATH") or "/workspace").resolve()
        self.own_folder = self.workspace / OWN_FOLDER
        config = Path(path).absolute() if (path := variables.get("CONFIG_PATH")) else None
        try:
            self.own_folder.mkdir(parents=True, exist_ok=True)
            self._config = ConfigFile(config, mode, self.own_folder / "last-good-config.yaml")
            self.engine = Engine(
                file,
                fallback=self.own_folder / "last-good-workflow.yaml",
                default_timeout=Manifest.model_fields["timeout"].default,
                find_model=None if variables.get("MODEL_NAME", "").strip() else self._find_model,
            )
        except OSError as error:
            fix = "Set WORKSPACE_PATH to a folder that this user can write."
            raise PackageError(f"{self.workspace}: {error.strerror}. {fix}") from None
        self.driver = None
        if mode != "service":
            self.driver = Driver(mode, self._config, self.own_folder, self.engine)
        self.manifest = Manifest(
            name=as_dns_label(variables.get("AGENT_NAME", "")) or "workflow",
            version="0",
            description=self.engine.source.value.description,
            exports=[Export(name=WORKFLOW_EXPORT, handler=f"{__name__}:run")],
            app=f"{__name__}:app",
            timeout=FOREVER,  # The engine applies the workflow's timeout, which an edit can change.
            model=True,
            calls=[ALL_AGENTS],
            budget=self._config.current().budget,
            mode=mode,
        )

    async def _find_model(self) -> None:
        os.environ["MODEL_NAME"] = self._config.current().model or await served_models(os.environ)


@cache
def the_pod() -> Pod:
    return Pod(os.environ)


async def run(input: dict[str, Any], ctx: Context) -> dict[str, Any]:
    """Run the workflow."""
    return await the_pod().engine.run(input, ctx)


def app() -> FastAPI:
    pod = the_pod()
    return FastAPI(title=pod.manifest.name, lifespan=pod.driver.lifespan if pod.driver else None)


def _mode(text: str) -> Any:
    findings = Findings("")
    mode = MANIFEST.keys["mode"].shape.read(Node(text), "AGENT_MODE", findings)
    findings.raise_errors()
    return mode


def _workflow_file(path: Path) -> Path:
    if not os.path.exists(path):
        fix = "Set AGENT_CODE_PATH to the workflow's file, or the folder that holds workflow.yaml."
        raise PackageError(f"{path} does not exist. {fix}")
    return path / "workflow.yaml" if path.is_dir() else path
