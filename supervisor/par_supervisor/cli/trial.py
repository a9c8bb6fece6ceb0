"""Tries an agent's folder as a temporary deployment, and has the builder judge what happened."""

import contextlib
import io
import json
import secrets
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from http.client import HTTPResponse
from pathlib import Path
from typing import Any

import click

from apkg_tools.layout import MANIFEST_FILE, SIGNATURE_FILE
from apkg_tools.reader import read_manifest
from apkg_tools.workflow_format.reader import read_workflow
from par_supervisor.cli.approval import approved, changed_copy, has_terminal, needs_of_fix
from par_supervisor.cli.client import Client, is_stream, segment, stream_items
from par_supervisor.cli.logs import read_log
from par_supervisor.cli.manifest_edits import for_trial
from par_supervisor.cli.output import indented, say
from par_supervisor.cli.upload import upload
from par_supervisor.core.tracebacks import find_traceback
from par_wire.errors import AgentError

Json = dict[str, Any]
_LOG_LINES = 20_000
_NOT_STARTED = ("start_failed", "missing_secret")
# A fix that is refused in these ways is only a failed attempt.
_REFUSED = ("invalid_package", "install_failed", "setup_failed")
_FIX_SOURCES = {"rule": "by a rule", "memory": "from memory", "model": "by the model"}


@dataclass
class Trial:
    client: Client
    folder: Path
    export: str
    examples: list[Json]
    overrides: Mapping[str, str] = field(default_factory=dict)
    secrets_of: str | None = None
    secret_values: Mapping[str, str] = field(default_factory=dict, repr=False)
    data_files: Sequence[str] = ()

    def uses_tools(self, changes: Mapping[str, str]) -> bool:
        """Whether it is a workflow with tools. Those may have side effects, so it isn't called."""
        with changed_copy(self.folder, changes) as folder:
            manifest = read_manifest(folder).manifest
            kinds = {export.name: export.kind for export in manifest.exports}
            if manifest.workflow is None or kinds.get(self.export) != "workflow":
                return False
            steps = read_workflow(folder / manifest.workflow).steps
        return not steps or any(step.tools for step in steps)

    def manifest_text(self, changes: Mapping[str, str]) -> str:
        text = changes.get(MANIFEST_FILE) or (self.folder / MANIFEST_FILE).read_text("utf-8")
        return text.removeprefix("\ufeff")

    def run(self, changes: Mapping[str, str]) -> Json:
        """Deploy the folder with these changes and call it. Returns the outcome, for `review`."""
        outcome: Json = {"results": [], "error": None, "was_run": not self.uses_tools(changes)}
        with self._reserved_name() as name:
            store_secrets(self.client, name, self.secret_values)
            manifest = for_trial(self.manifest_text(changes), name)
            # With the deploy, so that a fix never starts with more than the operator allows.
            pairs = [f"{key}={value}" for key, value in self.overrides.items()]
            try:
                deploy_changed(
                    self.client, self.folder, {**changes, MANIFEST_FILE: manifest}, pairs
                )
            except AgentError as error:
                if error.code not in _NOT_STARTED and not (changes and error.code in _REFUSED):
                    raise
                return outcome | {"error": error_report(error)}
            request_id = secrets.token_hex(16)
            try:
                for example in self.examples if outcome["was_run"] else ():
                    outcome["results"].append(self._call(name, example["input"], request_id))
            except AgentError as error:
                trace = find_trace(self.client, name, request_id, error)
                outcome["error"] = error_report(error, trace)
        return outcome

    def review(
        self, files: Json, outcome: Json, attempts: int, allow_access: bool = False
    ) -> tuple[Json, Json]:
        """Runs each fix that the builder proposes. Gives its verdict, and the last outcome."""
        request: Json = {"files": files, "export": self.export, "examples": self.examples}
        request |= {"data_files": self.data_files} if self.data_files else {}
        request |= {"may_change_access": True} if allow_access or has_terminal() else {}
        progress, shown = None, 0
        while True:
            given = request | {"trial": outcome, "progress": progress, "max_retries": attempts}
            with ask_builder(self.client, "review_trial", given) as reply:
                answer = json.load(reply)
            settled = answer["errors"][: -1 if answer["verdict"] == "try" else None]
            for error in settled[shown:]:
                print_error(error)
            if answer["verdict"] != "try":
                return answer, outcome
            progress, shown = answer["progress"], len(settled)
            self._require_approval(answer, allow_access)
            say(f"Trying attempt {shown + 1} as a temporary deployment", err=True)
            outcome = self.run(answer["changes"])

    def _require_approval(self, answer: Json, allow_access: bool) -> None:
        if not (needs := needs_of_fix(self.folder, answer["changes"])):
            return
        print_error(answer["errors"][-1])
        if not approved("This fix changes more than code:", needs, allow_access):
            raise click.ClickException(
                "The fix was not approved, so it was neither tried nor deployed. "
                "To approve it with no question, add --allow-access."
            )

    @contextlib.contextmanager
    def _reserved_name(self) -> Iterator[str]:
        """Reserve a trial's name. The supervisor removes the agent when this connection closes."""
        query = f"?secrets_of={segment(self.secrets_of)}" if self.secrets_of else ""
        with self.client.open("POST", f"/v1/trials{query}") as reservation:
            name = next(stream_items(reservation))["name"]
            yield name
            with contextlib.suppress(AgentError):  # Its package may have been refused.
                self.client.json("DELETE", f"/v1/agents/{name}?purge=true")

    def _call(self, name: str, given: Any, request_id: str) -> Any:
        body, headers = json.dumps(given).encode(), {"x-request-id": request_id}
        with self.client.call(name, self.export, body, headers) as reply:
            if not is_stream(reply):
                return json.load(reply)
            last = None
            for item in stream_items(reply):
                last = item
            return last


def ask_builder(client: Client, export: str, request: Json) -> HTTPResponse:
    try:
        return client.call("builder", export, json.dumps(request).encode())
    except AgentError as error:
        if error.code != "unknown_agent":
            raise
        message = "The builder agent is not deployed. Start `serve` with --bundled all."
        raise AgentError(error.code, message, error.status) from None


def store_secrets(client: Client, agent: str, values: Mapping[str, str]) -> None:
    for key, value in values.items():
        client.json("PUT", f"/v1/agents/{agent}/secrets/{segment(key)}", {"value": value})


def print_error(error: Json) -> None:
    """Show one of the builder's diagnoses, with the repair that it tried."""
    place = f" ({error['file']} line {error['line']})" if error["line"] else ""
    lines = [f"Cause: {error['root_cause']}", f"Fix: {error['suggested_fix']}"]
    if error["outcome"]:
        lines.append(f"Repair {_FIX_SOURCES[error['fix_source']]}: {error['outcome']}")
    lines += [text.rstrip("\n") for text in (error["reason"], error["diff"]) if text]
    say(f"{error['error_type']}: {error['error_message']}{place}", err=True)
    say(indented("\n".join(lines)), err=True)


def error_report(error: AgentError, trace: str = "") -> Json:
    return {"code": error.code, "message": error.message, "status": error.status, "trace": trace}


def find_trace(client: Client, agent: str, request_id: str, error: AgentError) -> str:
    """A failed call's traceback, from its error or else the agent's log. Empty if in neither."""
    if isinstance(error.details, dict) and isinstance(error.details.get("trace"), str):
        return str(error.details["trace"])
    return find_traceback("\n".join(read_log(client, agent, _LOG_LINES)), request_id)


def deploy_changed(
    client: Client, folder: Path, changes: Mapping[str, str], pairs: Sequence[str] = ()
) -> Json:
    """Packs every file: `apkg build` would drop parts of a package that another tool made."""
    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as archive:
            for path in sorted(folder.rglob("*")):
                name = path.relative_to(folder).as_posix()
                if name in changes:
                    member, data = tarfile.TarInfo(f"agent/{name}"), changes[name].encode()
                    member.size, member.mode = len(data), path.stat().st_mode & 0o777
                    archive.addfile(member, io.BytesIO(data))
                elif name != SIGNATURE_FILE:
                    archive.add(path, f"agent/{name}", recursive=False)
        return upload(client, file, pairs=pairs)
