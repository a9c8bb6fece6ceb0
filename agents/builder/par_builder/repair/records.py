"""What the analyzer concludes, and what became of each attempt."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field

from par_builder.files import Project

Fault = Literal["code", "input", "environment"]
Source = Literal["rule", "memory", "model"]


class Diagnosis(BaseModel):
    error_type: str
    error_message: str
    stack_trace: str
    root_cause: str
    suggested_fix: str
    fault: Fault = Field(description="Only a fault in the code is repaired.")
    kind: str = Field(description="Such as missing_import, or missing_file.")
    file: str | None
    line: int | None


class ErrorReport(Diagnosis):
    """An error, with one attempt to fix it if one was made."""

    fix_file: str | None = Field(None, description="The first file that the attempt changed.")
    fix_code: str | None = Field(None, description="That whole file, as the attempt left it.")
    diff: str | None = Field(None, description="Of every file that it changed.")
    fix_source: Source | None = None
    outcome: Literal["fixed", "progressed", "dropped"] | None = None
    reason: str | None = Field(None, description="Why it was dropped, or why none was made.")


class Fix(BaseModel):
    source: Source = "rule"
    kind: str
    root_cause: str
    suggested_fix: str
    code: str


@dataclass(frozen=True)
class Case:
    """What is being repaired."""

    project: Project
    file: str  # The one to edit when a failure points at none.
    inputs: list[Any]
    purpose: str = ""
    only_file: bool = False  # No other file may be edited.
    data_files: Collection[str] = ()  # Never shown whole, and never edited.
    has_hosts: bool = False  # Its manifest lists hosts, so it may use an HTTP client.
    may_change_access: bool = False  # Someone can approve a fix to the manifest or the build.
