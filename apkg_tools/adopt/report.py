"""What `apkg adopt` prints."""

import shlex
import textwrap
from pathlib import Path

from apkg_tools.adopt.proposal import Proposal
from apkg_tools.layout import MANIFEST_FILE
from apkg_tools.parsing.findings import printable

_WIDTH = 100


def findings(folder: Path, proposal: Proposal) -> str:
    lines = []
    for title, sentences in (
        ("Found", proposal.found),
        ("Guessed, so check", proposal.guessed),
        ("Good to know", proposal.notes),
    ):
        lines += [f"{title}:"] if sentences else []
        lines += [
            textwrap.fill(printable(each), _WIDTH, initial_indent="  - ", subsequent_indent="    ")
            for each in sentences
        ]
    return "\n".join([*lines, f"\nWrote {folder / MANIFEST_FILE}."])


def next_steps(folder: Path, proposal: Proposal) -> str:
    name = proposal.keys["name"]
    commands = [
        *(f"par-supervisor secret set {name} {key}" for key in proposal.keys.get("secrets", [])),
        f"par-supervisor deploy {shlex.quote(str(folder))}",
        printable(proposal.first_call),
    ]
    return "\n  ".join(
        ["Next, with `par-supervisor serve` running in another terminal:", *commands]
    )
