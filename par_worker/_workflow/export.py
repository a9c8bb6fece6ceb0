"""The export `run`, which a manifest's `workflow` adds."""

from pathlib import Path
from typing import Any

from apkg_tools.manifest import Export
from apkg_tools.workflow_format.definition import Workflow
from par_worker._exports.served import FunctionExport
from par_worker._workflow.engine import Engine
from par_worker.context import Context


class WorkflowExport(FunctionExport):
    def __init__(self, declared: Export, file: Path) -> None:
        self._engine = Engine(file)
        super().__init__(declared, self._run)

    async def _run(self, input: dict[str, Any], ctx: Context) -> dict[str, Any]:
        return await self._engine.run(input, ctx, ctx.run)

    def describe(self) -> dict[str, Any]:
        workflow = self._engine.source.value
        return super().describe() | {
            "description": workflow.description or " ".join(workflow.objectives),
            "input_schema": _input_schema(workflow),
        }


def _input_schema(workflow: Workflow) -> dict[str, Any]:
    """Names the fields that expressions read, for forms and for models that call this."""
    fields = sorted(field for name, field in workflow.reads if name == "input" and field)
    properties: dict[str, Any] = {field: {} for field in fields}
    return {"type": "object", "properties": properties, "additionalProperties": True}
