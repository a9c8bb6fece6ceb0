"""What an agent offers, known without waking it."""

import contextlib
from collections.abc import Mapping
from typing import Any

from apkg_tools.manifest import Export, Manifest
from par_supervisor.bodies.affinity import slot_for_call
from par_wire.affinity import Affinity
from par_wire.errors import AgentError, internal_export, unknown_export
from par_wire.mcp import EXPORT_NAME, RAW

# A `chat` export takes one of these, and gets both if it names no parameters.
CONVERSATION = frozenset({"messages", "message"})


class Catalogue:
    def __init__(
        self, manifest: Manifest, reported: list[dict[str, Any]] | None, *, has_canary: bool = False
    ) -> None:
        self._manifest = manifest
        self.declared = {
            export.name: export for export in manifest.exports if export.kind != "grpc"
        }
        # Those whose direct calls are runs.
        self.durable = {name for name, export in self.declared.items() if export.durable is True}
        self.reported = {export["name"]: export for export in reported or ()}
        # What an MCP server has said of itself. Its tools are known only once it has started.
        self.mcp_server: dict[str, Any] = self.reported.pop(RAW, {}).get("mcp", {})
        if self.mcp_server:
            self.reported = {k: v for k, v in self.reported.items() if EXPORT_NAME.fullmatch(k)}
            self.declared = {name: Export(name=name) for name in self.reported}
        self.public_names = [name for name, export in self.declared.items() if not export.internal]
        self.affinity = None
        if manifest.affinity and (manifest.replicas > 1 or has_canary):
            defaults = {
                name: _default(export["input_schema"], manifest.affinity)
                for name, export in self.reported.items()
            }
            self.affinity = Affinity(manifest.affinity, defaults)

    @property
    def public(self) -> list[dict[str, Any]]:
        """The exports that a client may call, with their schemas."""
        return [export for export in self.reported.values() if not export["internal"]]

    def is_streaming(self, export: str) -> bool:
        return bool(self.reported.get(export, {}).get("streaming"))

    def parameters(self, export: str) -> frozenset[str] | None:
        """None if it names none and takes any, as a command's export may."""
        schema = self.reported.get(export, {}).get("input_schema", {})
        with contextlib.suppress(TypeError, AttributeError):  # An author's schema may be anything.
            names = frozenset(schema.get("properties", ()))
            return names if names or schema.get("additionalProperties") is False else None
        return frozenset()

    def required(self, export: str) -> frozenset[str]:
        with contextlib.suppress(TypeError, KeyError):
            return frozenset(self.reported[export]["input_schema"]["required"])
        return frozenset()

    async def slot_for_input(self, export: str, body: bytes) -> int | None:
        """The affinity slot of a call to an export. None if any replica will do."""
        return await slot_for_call(self.affinity, export, body) if self.affinity else None

    def slot_for_fields(self, fields: Mapping[str, Any]) -> int | None:
        """The same for an own route's query, or an own gRPC service's metadata."""
        affinity = self.affinity
        return affinity.slot_for_value(fields.get(affinity.field)) if affinity else None

    def public_export(self, name: str) -> Export:
        export = self.declared.get(name)
        if export is None:
            raise self.unknown(name)
        if export.internal:
            raise internal_export(name)
        return export

    def unknown(self, name: str) -> AgentError:
        return unknown_export(self._manifest.name, name[:100], self.public_names)


def _default(schema: dict[str, Any], field: str) -> Any:
    try:
        return schema["properties"][field]["default"]
    except (KeyError, TypeError):
        return None
