"""Starts a new agent from a template."""

import os
from importlib import resources
from pathlib import Path

from apkg_tools.errors import PackageError
from apkg_tools.parsing.scalars import RESERVED_AGENT_NAMES, as_dns_label

# Each template, with a first call to try.
TEMPLATES = {
    "function": ("greet", '{"name": "Ada"}'),
    "fastapi": ("greet", '{"name": "Ada"}'),
    "model": ("ask", '{"question": "Why is the sky blue?"}'),
    "workflow": ("run", '{"names": ["Ada"]}'),
}


def agent_name(text: str) -> str:
    """The nearest name that an agent may have."""
    name = as_dns_label(text)
    return f"{name or 'my'}-agent" if name in ("", "null", *RESERVED_AGENT_NAMES) else name


def create_agent(folder: Path, template: str) -> tuple[str, list[str]]:
    """Returns the agent's name, taken from the folder's, and the files written."""
    name = agent_name(folder.resolve().name)
    files = {
        file.name.removesuffix(".tmpl"): file.read_text("utf-8").replace("AGENT_NAME", name)
        for file in (resources.files("apkg_tools") / "templates" / template).iterdir()
    }
    if os.path.lexists(folder) and not folder.is_dir():
        raise PackageError(f"{folder} is a file. Give a new or empty folder.")
    if existing := [file for file in sorted(files) if os.path.lexists(folder / file)]:
        raise PackageError(f"{folder} has {', '.join(existing)} already. Give a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in files.items():
        (folder / file).write_text(text, "utf-8")
    return name, sorted(files)
