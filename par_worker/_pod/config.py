"""The file at CONFIG_PATH, which holds the settings that a pod has no agent.yaml for."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, cast

from apkg_tools.errors import PackageError
from apkg_tools.manifest import Budget, Manifest, Schedule
from apkg_tools.manifest.keys import MANIFEST
from apkg_tools.manifest.surfaces import WORKFLOW_EXPORT
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.scalars import TEXT
from apkg_tools.parsing.shapes import FreeForm, Key, ListOf, MapOf, Record
from apkg_tools.parsing.yaml_tree import parse_yaml
from par_worker._workflow.reloading import ReloadingFile

_EXAMPLE = '`schedule: {cron: "0 * * * *"}`'
_IN_MANIFEST = cast(Record, cast(ListOf, MANIFEST.keys["schedules"].shape).item)
# As a manifest's schedule, except that the export is always `run` and `input` is a key of its own.
_SCHEDULE = Record(
    {name: _IN_MANIFEST.keys[name] for name in ("cron", "timezone", "overlap", "missed")},
    shorthand="cron",
)
_MODEL = Record({"name": Key(TEXT, "As MODEL_NAME.", required="my-model")}, shorthand="name")
_CONFIG = Record(
    {
        "schedule": Key(_SCHEDULE, "When a scheduled agent runs."),
        "cycle_pause": MANIFEST.keys["cycle_pause"],
        "input": Key(MapOf(FreeForm(), "{to: me}"), "The input of those runs."),
        "model": Key(_MODEL, "The model, unless MODEL_NAME names one."),
        "budget": MANIFEST.keys["budget"],
    }
)


@dataclass(frozen=True)
class Config:
    schedule: Schedule | None = None
    cycle_pause: float = Manifest.model_fields["cycle_pause"].default
    input: dict[str, Any] = field(default_factory=dict)
    model: str = ""
    budget: Budget = field(default_factory=Budget)


class ConfigFile:
    def __init__(self, path: Path | None, mode: str, fallback: Path) -> None:
        if path is None and mode == "scheduled":
            raise PackageError(
                f"AGENT_MODE is scheduled. Set CONFIG_PATH to a file with {_EXAMPLE}."
            )
        self._file = ReloadingFile(path, partial(_parse, mode), fallback) if path else None

    def current(self) -> Config:
        return self._file.refresh() if self._file else Config()


def _parse(mode: str, text: str, findings: Findings) -> Config:
    document = parse_yaml(text, findings)
    values = (
        {} if document is None or document.is_null else _CONFIG.read(document, "", findings) or {}
    )
    if mode == "scheduled" and "schedule" not in values and not findings.errors:
        findings.error("schedule", f"missing, though AGENT_MODE is scheduled. Add {_EXAMPLE}.")
    findings.raise_errors()
    schedule = values.get("schedule")
    return Config(
        schedule=Schedule(export=WORKFLOW_EXPORT, **schedule) if schedule else None,
        **{key: values[key] for key in ("cycle_pause", "input") if key in values},
        model=values.get("model", {}).get("name", "").strip(),
        budget=Budget(**values.get("budget", {})),
    )
