"""Asks the builder agent, and shows its diagnoses."""

import json
from http.client import HTTPResponse
from typing import Any

from par_supervisor.cli.client import Client
from par_supervisor.cli.output import indented, say
from par_wire.errors import AgentError

_SOURCES = {"rule": "by a rule", "memory": "from memory", "model": "by the model"}


def ask_builder(client: Client, export: str, request: dict[str, Any]) -> HTTPResponse:
    try:
        return client.call("builder", export, json.dumps(request).encode())
    except AgentError as error:
        if error.code != "unknown_agent":
            raise
        message = "The builder agent is not deployed. Start `serve` with --bundled all."
        raise AgentError(error.code, message, error.status) from None


def print_error(error: dict[str, Any]) -> None:
    place = f" ({error['file']} line {error['line']})" if error["line"] else ""
    lines = [f"Cause: {error['root_cause']}", f"Fix: {error['suggested_fix']}"]
    if error["outcome"]:
        lines.append(f"Repair {_SOURCES[error['fix_source']]}: {error['outcome']}")
    lines += [text.rstrip("\n") for text in (error["reason"], error["diff"]) if text]
    say(f"{error['error_type']}: {error['error_message']}{place}", err=True)
    say(indented("\n".join(lines)), err=True)
