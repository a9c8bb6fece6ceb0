"""An export as a tool. MCP wants an object both ways, so other values go in an object's field."""

import contextlib
import hashlib
from dataclasses import dataclass
from typing import Any

from mcp.types import Tool
from pydantic import ValidationError

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.features.protocols.mcp.output_schemas import widened
from par_wire.mcp import SEPARATOR
from par_wire.schemas import INPUT, Schema, as_object, needs_wrapping, root_of, without_models

_LONGEST_NAME = 128
_RESULT, _ITEMS = "result", "items"
_RELAYED_KEYS = ("title", "annotations", "outputSchema", "icons", "_meta")


def qualified_name(agent: str, export: str) -> str:
    name = f"{agent}{SEPARATOR}{export}"
    if len(name) <= _LONGEST_NAME:
        return name
    # No export has a dot in its name, so a shortened name is never another's.
    suffix = f".{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return name[: _LONGEST_NAME - len(suffix)] + suffix


@dataclass(frozen=True)
class ExportTool:
    name: str
    agent: ManagedAgent
    export: dict[str, Any]

    def definition(self) -> Tool:
        about = self.export["description"] or self.agent.revision.manifest.description
        tool = Tool(
            name=self.name,
            title=f"{self.agent.name}: {self.export['name']}",
            description=about or None,
            input_schema=as_object(root_of(self.export["input_schema"]), INPUT),
            output_schema=None if self.is_relayed else self._output_schema(),
        )
        if self.is_relayed:
            own = {key: value for key, value in self.export["mcp"].items() if key in _RELAYED_KEYS}
            if root_of(own.get("outputSchema")).get("type") != "object":
                own.pop("outputSchema", None)
            with contextlib.suppress(ValidationError):  # One odd tool must not break a listing.
                return Tool.model_validate(tool.model_dump(by_alias=True, exclude_none=True) | own)
        return tool

    @property
    def is_relayed(self) -> bool:
        """Whether it is the tool of an `mcp_server`, whose results are passed on as they are."""
        return "mcp" in self.export

    @property
    def input_field(self) -> str | None:
        """The argument that is the export's input, unless the arguments themselves are."""
        return INPUT if needs_wrapping(root_of(self.export["input_schema"])) else None

    def output_field(self, is_object: bool) -> str | None:
        """The same for structured content. A stream's output is the list of its items."""
        if self.export["streaming"]:
            return _ITEMS
        given = root_of(self.export["output_schema"])
        return None if is_object and not needs_wrapping(given) else _RESULT

    def _output_schema(self) -> Schema:
        given = widened(root_of(self.export["output_schema"]))
        if not self.export["streaming"]:
            return as_object(given, _RESULT)
        item, models = without_models(given)
        return as_object({"type": "array", "items": item, **models}, _ITEMS)


def tools_of(agent: ManagedAgent, *, qualified: bool) -> list[ExportTool]:
    return [
        ExportTool(qualified_name(agent.name, e["name"]) if qualified else _own_name(e), agent, e)
        for e in agent.catalogue.public
    ]


def _own_name(export: dict[str, Any]) -> str:
    return str(export.get("mcp", {}).get("name", export["name"]))
