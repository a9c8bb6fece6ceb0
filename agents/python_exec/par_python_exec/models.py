"""What callers send and get back."""

import base64
import keyword
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from par_python_exec.folder import MAX_DEPTH
from par_python_exec.settings import ExecutorName, TierName
from par_worker.files import Binary, clean_path, clean_paths


def _check_variable_name(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError("a key of `context` becomes a variable, so it must be a Python name")
    return name


def _check_path(given: str) -> str:
    if (path := clean_path(given)).count("/") >= MAX_DEPTH:
        raise ValueError(f"a path may have {MAX_DEPTH} parts at most")
    return path


def _check_paths(files: dict[str, str | Binary]) -> dict[str, str | Binary]:
    return {_check_path(path): content for path, content in clean_paths(files).items()}


SessionId = Annotated[str, Field(min_length=1, max_length=200)]
FilePath = Annotated[str, AfterValidator(_check_path)]
Files = Annotated[dict[str, str | Binary], Field(max_length=10_000), AfterValidator(_check_paths)]
VariableName = Annotated[str, AfterValidator(_check_variable_name)]
Dependencies = Annotated[
    list[str],
    Field(max_length=200, description="Packages for an environment of the session's own."),
]
IsProject = Annotated[
    bool, Field(description="Install the session's files as a project, with what its tests need.")
]


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


class ExecuteRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")
    code: str = Field(description="Python. The value of its last expression is the result.")
    session_id: SessionId = Field("default", description="Calls with one id share their state.")
    timeout: float = Field(60, gt=0, allow_inf_nan=False, description="Seconds the code may run.")
    context: dict[VariableName, Any] | None = Field(None, description="Variables to set first.")
    files: Files | None = Field(None, description="Files to write first, by relative path.")
    tier: TierName | None = Field(None, description="Memory and CPU time; picked if left out.")
    dependencies: Dependencies | None = None
    project: IsProject | None = None


class CommandRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")
    command: str = Field(pattern=r"^[^\x00]*$", description="For bash, in the session's folder.")
    session_id: SessionId = Field("default", description="Calls with one id share their state.")
    timeout: float = Field(60, gt=0, allow_inf_nan=False, description="Seconds it may run.")
    files: Files | None = Field(None, description="Files to write first, by relative path.")
    tier: TierName | None = Field(None, description="Memory and CPU time; medium if left out.")
    dependencies: Dependencies | None = None
    project: IsProject | None = None


class Image(BaseModel):
    mime_type: str = "image/png"
    base64: str


class ExecuteResult(BaseModel):
    success: bool
    stdout: str = ""
    stderr: str = ""
    result: Any = Field(None, description="The last expression.")
    results: dict[str, Any] = Field(default_factory=dict, description="The variables it set.")
    images: list[Image] = Field(default_factory=list)
    files: dict[str, str | Binary] = Field(default_factory=dict, description="New or changed.")
    omitted_files: list[str] = Field(default_factory=list, description="Get these by read_file.")
    error: str | None = None
    error_type: str | None = None
    session_reset: bool = Field(description="Variables were lost, in this call or since the last.")
    tier: TierName
    patterns: list[str] = Field(description="The kinds of work that the analyzer saw.")
    duration_ms: float = 0


class CommandResult(ExecuteResult):
    exit_code: int | None = Field(description="Null if the command was stopped.")


class OutputEvent(BaseModel):
    type: Literal["stdout", "stderr"]
    text: str


class ImageEvent(Image):
    type: Literal["image"] = "image"


class ResultEvent(ExecuteResult):
    type: Literal["result"] = "result"


Event = OutputEvent | ImageEvent | ResultEvent


class Variable(BaseModel):
    type: str
    preview: str


class SessionSummary(BaseModel):
    session_id: str
    tier: TierName
    busy: bool
    executions: int
    idle_seconds: float
    memory_bytes: int
    session_reset: bool


class SessionState(SessionSummary):
    variables: dict[str, Variable] = Field(description="Empty while the session is busy.")
    files: dict[str, int] = Field(description="Sizes in bytes, by path.")


class SessionList(BaseModel):
    sessions: list[SessionSummary]


class Closed(BaseModel):
    closed: bool


class FilePart(BaseModel):
    path: str
    size: int
    base64: str
    next_offset: int | None


class Isolation(BaseModel):
    executor: ExecutorName
    mechanisms: list[str]
    missing: list[str]
    runs_code: bool


class TierInfo(BaseModel):
    memory_bytes: int
    cpu_seconds: float


class Info(BaseModel):
    name: str
    version: str
    capabilities: list[str]
    isolation: Isolation
    tiers: dict[TierName, TierInfo]
    restricted_imports: list[str]
    max_sessions: int
    max_timeout: float
    idle_seconds: float
