"""Makes one agent match its entry in a fleet file."""

from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from par_supervisor.agents import apply as applying
from par_supervisor.agents.status import AgentStatus
from par_supervisor.api.agents import BINARY_BODY, receive_package
from par_supervisor.api.configuration import AgentName, Text
from par_supervisor.api.dependencies import Par, Services, TokenHolder
from par_supervisor.store.agents import Package
from par_wire.errors import AgentError
from par_wire.validation import describe_problems

router = APIRouter(prefix="/agents", tags=["agents"])
_LONGEST_ENTRY = 2**20
_SecretKey = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$", max_length=200)]


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    digest: str | None = None
    config: dict[Text, Text] = {}
    secrets: dict[_SecretKey, Text | None] | None = None
    applied_by: str | None = Field(None, max_length=4096)


class Applied(BaseModel):
    changes: list[str]
    notes: list[str] = Field(description="What differs from the entry, and is left as it is.")
    status: AgentStatus | None


@router.put("/{name}", openapi_extra=BINARY_BODY)
async def apply(
    name: AgentName, request: Request, holder: TokenHolder, par: Par, dry_run: bool = False
) -> Applied:
    """Give the agent this package, config and secrets in one change, or in none if it has them.

    The body is one line of JSON, `{digest, config, secrets, applied_by}`, and then the package
    unless it is the deployed one. `config` and `secrets` replace all that the agent has. A secret
    of null keeps its value.
    """
    chunks = request.stream()
    entry, rest = await _read_entry(chunks)

    async def archive() -> AsyncIterator[bytes]:
        yield rest
        async for chunk in chunks:
            yield chunk

    with par.fleet.operations.hold():  # Or the package could be collected before it is used.
        package = await _package(name, entry, await receive_package(request, archive(), par), par)
        wanted = applying.Wanted(package, entry.config, entry.secrets, entry.applied_by)
        plan = applying.plan(par.fleet, wanted)
        if plan.changes and not dry_run:
            await applying.apply(par.fleet, wanted, by=holder)
    agent = par.fleet.agents.get(name)
    return Applied(changes=plan.changes, notes=plan.notes, status=agent and par.status.of(agent))


async def _read_entry(chunks: AsyncIterator[bytes]) -> tuple[Entry, bytes]:
    """The first line, and what was read beyond it."""
    head = bytearray()
    async for chunk in chunks:
        head += chunk
        if b"\n" in chunk:
            break
        if len(head) > _LONGEST_ENTRY:
            message = f"The body's first line is over the limit of {_LONGEST_ENTRY:,} bytes."
            raise AgentError("too_large", message, 413)
    line, _, rest = bytes(head).partition(b"\n")
    try:
        return Entry.model_validate_json(line), rest
    except ValidationError as error:
        problems = "; ".join(describe_problems(error.errors()[:10], "the body's first line"))
        raise AgentError("invalid_input", f"Invalid input. {problems}.", 422) from None


async def _package(name: str, entry: Entry, archive: Path, par: Services) -> Package:
    """The one that was sent, or else the deployed one."""
    if archive.stat().st_size:
        package = await par.fleet.packages.add(archive)
        if package.manifest.name != name or entry.digest not in (None, package.digest):
            message = f"The package is {package.manifest.name}, {package.digest}. Send {name}'s."
            raise AgentError("invalid_package", message, 422)
        return package
    archive.unlink()
    if name not in par.fleet.agents:
        raise AgentError("unknown_agent", f"{name} is not deployed. Give it a `package`.", 404)
    package = par.fleet.agents[name].record.package
    if entry.digest not in (None, package.digest):
        raise AgentError("conflict", f"{name} was just given another package. Try again.", 409)
    return package
