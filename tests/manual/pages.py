"""The manual's pages and their code blocks. docs/contributing.md explains the markers."""

import re
import shlex
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.support.supervisor import REPO

PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/**/*.md"))]
SHELLS = ("sh", "console")


@dataclass
class Block:
    place: str
    language: str
    markers: dict
    text: str

    @property
    def file(self):
        """The file that its first line names, if any."""
        named = re.match(r"(?:#|//) ((?:[\w-]+/)*[\w-]*\.\w+)\n", self.text)
        return named[1] if named and self.language not in SHELLS else None

    @property
    def is_run(self):
        return self.language in SHELLS and "needs" not in self.markers

    def commands(self):
        """(command, the output shown for it). Only a `console` block shows any."""
        if self.language == "sh":
            return [(self.text, "")]
        found = []
        for line in self.text.splitlines(keepends=True):
            if found and _is_unfinished(found[-1][0]):
                found[-1][0] += line
            elif line.startswith("$ "):
                found.append([line.removeprefix("$ "), ""])
            else:
                found[-1][1] += line
        return found


def _is_unfinished(command):
    try:
        shlex.split(command, comments=True)
    except ValueError:
        return True
    return command.endswith("\\\n")


def name_of(page):
    return str(page.relative_to(REPO))


def parse_blocks(markdown, name):
    blocks = []
    for token in MarkdownIt().parse(markdown):
        if token.type in ("fence", "code_block"):
            language, *words = shlex.split(token.info) or [""]
            markers = {key: value for key, _, value in (word.partition("=") for word in words)}
            if name.startswith("docs/performance") and language == "sh":
                markers["needs"] = "quiet"
            blocks.append(Block(f"{name}:{token.map[0] + 1}", language, markers, token.content))
    return blocks


def blocks_of(page):
    return parse_blocks(page.read_text(), name_of(page))


def section(page, heading):
    """The text under a heading, down to the next of its level or above."""
    text = (REPO / page).read_text()
    found = re.search(rf"^(#+) {re.escape(heading)}\n", text, re.MULTILINE)
    assert found, f"{page} has no heading {heading!r}"
    prose = re.sub(r"```.*?```", "", text[found.end() :], flags=re.DOTALL)
    return re.split(rf"^#{{1,{len(found[1])}}} ", prose, flags=re.MULTILINE)[0]


def table_rows(text):
    """Each row's cells, for the rows that begin with code."""
    rows = [line for line in text.splitlines() if line.startswith("| `")]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", row)[1:-1]] for row in rows]


def code_spans(text):
    return re.findall(r"`([^`]+)`", text)
