"""An export as a tool. MCP wants an object both ways, so other values go in an object's field."""

import hashlib
from dataclasses import dataclass
from typing import Any

from mcp.types import Tool

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.features.protocols.schemas import Schema, root_of

# An agent's name has no underscore, so the first of these ends it.
SEPARATOR = "__"
_LONGEST_NAME = 128
_INPUT, _RESULT, _ITEMS = "input", "result", "items"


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
        return Tool(
            name=self.name,
            title=f"{self.agent.name}: {self.export['name']}",
            description=about or None,
            input_schema=_as_object(root_of(self.export["input_schema"]), _INPUT),
            output_schema=self._output_schema(),
        )

    @property
    def input_field(self) -> str | None:
        """The argument that is the export's input, unless the arguments themselves are."""
        return _INPUT if _needs_wrapping(root_of(self.export["input_schema"])) else None

    def output_field(self, is_object: bool) -> str | None:
        """The same for structured content. A stream's output is the list of its items."""
        if self.export["streaming"]:
            return _ITEMS
        given = root_of(self.export["output_schema"])
        return None if is_object and not _needs_wrapping(given) else _RESULT

    def _output_schema(self) -> Schema:
        given = root_of(self.export["output_schema"])
        if not self.export["streaming"]:
            return _as_object(given, _RESULT)
        item, models = _without_models(given)
        return _as_object({"type": "array", "items": item, **models}, _ITEMS)


def tools_of(agent: ManagedAgent, *, qualified: bool) -> list[ExportTool]:
    return [
        ExportTool(qualified_name(agent.name, e["name"]) if qualified else e["name"], agent, e)
        for e in agent.catalogue.public
    ]


def _needs_wrapping(schema: Schema) -> bool:
    return bool(schema) and schema.get("type") != "object"


def _as_object(schema: Schema, field: str) -> Schema:
    if not _needs_wrapping(schema):
        return {"type": "object", **schema}
    inner, models = _without_models(schema)
    return {"type": "object", "properties": {field: inner}, "required": [field], **models}


def _without_models(schema: Schema) -> tuple[Schema, Schema]:
    """References count from the root, so `$defs` has to stay there."""
    inner = dict(schema)
    return inner, {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
