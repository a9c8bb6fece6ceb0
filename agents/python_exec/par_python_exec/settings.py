"""The agent's settings, checked when it starts."""

import os
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from par_worker.settings import parse_settings, split_commas

MIB = 1024 * 1024
EXECUTOR_VARIABLE = "PYTHON_EXEC_EXECUTOR"

ExecutorName = Literal["direct", "subprocess", "docker"]
TierName = Literal["small", "medium", "large"]

_DIRECT_RESTRICTED = (
    *("builtins", "ctypes", "ftplib", "http", "importlib", "multiprocessing", "os", "pickle"),
    *("pty", "requests", "shutil", "signal", "smtplib", "socket", "ssl", "subprocess", "sys"),
    *("urllib.request", "par_worker", "par_python_exec"),
)


def _parse_size(value: object) -> object:
    if size := re.fullmatch(r"(\d+\.?\d*) ?([KMG])I?B?", str(value).upper()):
        return int(float(size[1]) * 1024 ** ("KMG".index(size[2]) + 1))
    raise ValueError("write a size with its unit, such as 256MB")


Size = Annotated[int, BeforeValidator(_parse_size), Field(gt=0)]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Module = Annotated[str, Field(pattern=r"^[\w.]+$")]
Modules = Annotated[tuple[Module, ...], BeforeValidator(split_commas)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class TierSettings(_Strict):
    memory: Size | None = None
    cpu_seconds: Seconds | None = None


class Settings(_Strict):
    executor: ExecutorName = "subprocess"
    fallback_executor: Literal["subprocess"] | None = None
    docker_image: str | None = Field(None, pattern=r"^\w[\w./:@-]*$")
    restricted_imports: Modules = ()
    direct_restricted_imports: Modules = _DIRECT_RESTRICTED
    tiers: dict[TierName, TierSettings] = {}
    max_sessions: int = Field(64, ge=1)
    idle_seconds: Seconds = 1800
    max_timeout: Seconds = 600
    interrupt_grace_seconds: Seconds = 2
    max_processes: int = Field(128, ge=1)
    max_code_size: Size = MIB // 4
    max_output: Size = MIB
    max_returned_files: Size = 10 * MIB
    max_file_size: Size = 1024 * MIB


def read_settings(values: dict[str, Any]) -> Settings:
    if executor := os.environ.get(EXECUTOR_VARIABLE):
        values = values | {"executor": executor, "fallback_executor": None}
    return parse_settings(Settings, values)
