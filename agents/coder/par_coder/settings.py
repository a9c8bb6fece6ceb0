"""The coder's options, with their defaults."""

from typing import Annotated, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt

from par_worker.settings import split_commas

Names = Annotated[tuple[str, ...], BeforeValidator(split_commas)]

FORBIDDEN_APIS = (
    "eval",
    "exec",
    "compile",
    "__import__",
    "subprocess",
    "os.system",
    "os.popen",
    "socket",
    "requests",
    "httpx",
    "urllib.request",
    "urllib.robotparser",
)
_HTTP_CLIENTS = ("requests", "httpx", "urllib")


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    temperature: float = Field(0.2, ge=0, le=2)
    max_tokens: PositiveInt = 8000
    max_repairs: int = Field(3, ge=0)
    max_reads: int = Field(2, ge=0)
    context_tokens: PositiveInt = 5000
    forbidden_apis: Names = FORBIDDEN_APIS
    lint_rules: Names = ()
    implementation_lines: PositiveInt = 400
    implementation_bytes: PositiveInt = 40 * 1024
    test_lines: PositiveInt = 250
    test_bytes: PositiveInt = 24 * 1024
    test_timeout: float = Field(30, gt=0)
    request_text_bytes: PositiveInt = 4 * 1024 * 1024
    request_binary_bytes: PositiveInt = 10 * 1024 * 1024
    cache_entries: PositiveInt = 1000

    def allowing_http(self) -> Self:
        """Takes the HTTP clients off the default list. A list that the operator set stays whole."""
        if "forbidden_apis" in self.model_fields_set:
            return self
        kept = [api for api in self.forbidden_apis if api.partition(".")[0] not in _HTTP_CLIENTS]
        return self.model_copy(update={"forbidden_apis": tuple(kept)})
