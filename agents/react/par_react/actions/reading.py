"""Tools that only look."""

import re

from pydantic import Field

from par_react.actions.base import BuiltIn, Output, ToolContext
from par_react.child import run_job
from par_react.config import BYTES_PER_TOKEN
from par_react.errors import ActionFailed
from par_worker.edits import numbered, split_lines

HITS = 5
HIT_LINES = 15


class ListFiles(BuiltIn):
    """List the files under a folder, at any depth."""

    name = "list_files"
    path: str = "."

    async def perform(self, context: ToolContext) -> Output:
        paths = context.project.files(self.path)
        return Output("\n".join(paths) or f"There are no files under {self.path or '.'}")


class ReadFile(BuiltIn):
    """Read a file, or its lines start to end, with line numbers."""

    name = "read_file"
    path: str
    start: int = Field(default=1, ge=0)
    end: int = -1

    async def perform(self, context: ToolContext) -> Output:
        lines = split_lines(context.project.read(self.path))
        if not lines:
            return Output(f"{self.path} is empty.")
        start = max(self.start, 1)
        chosen = lines[start - 1 : self.end if self.end > 0 else None]
        if not chosen:
            raise ActionFailed(f"No lines there: {self.path} has lines 1 to {len(lines)}.")
        heading = f"{self.path}, lines {start}-{start + len(chosen) - 1} of {len(lines)}"
        return Output(f"{heading}\n{numbered(chosen, start)}", asked_for=True)


class ReadOutput(BuiltIn):
    """Show the hidden part of a long result, from the character start."""

    name = "read_output"
    id: int
    start: int = Field(default=0, ge=0)

    async def perform(self, context: ToolContext) -> Output:
        return Output(context.observations.part(self.id, self.start), asked_for=True)


class Grep(BuiltIn):
    """Find the lines that match a Python regular expression."""

    name = "grep"
    is_step = True
    pattern: str = Field(min_length=1, max_length=1000)
    path: str = "."

    async def perform(self, context: ToolContext) -> Output:
        files = context.project.files(self.path)
        texts = {path: text for path, text in files.items() if isinstance(text, str)}
        if not texts:
            raise ActionFailed(f"There are no text files under {self.path}")
        found = await run_job("par_react.grep_child", {"pattern": self.pattern, "files": texts})
        if found is None:
            raise ActionFailed("The search took too long. Avoid nested repeats, or give a path.")
        if "error" in found:
            raise ActionFailed(
                f"That is not a regular expression: {found['error']}. "
                f"To find it as plain text, use {re.escape(self.pattern)}"
            )
        shown = "" if len(found["lines"]) == found["count"] else f", {len(found['lines'])} shown"
        return Output("\n".join([f"Matching lines: {found['count']}{shown}", *found["lines"]]))


class RepoMap(BuiltIn):
    """Show the map of the files as they are now, of one folder or with another focus."""

    name = "repo_map"
    is_step = True
    path: str = "."
    focus: str = ""

    async def perform(self, context: ToolContext) -> Output:
        tokens = int(context.observations.page / BYTES_PER_TOKEN)
        files = context.project.files(self.path)
        text = await context.knowledge.repo_map(files, self.focus or context.goal, tokens)
        return Output(text, asked_for=True)


class SearchKnowledge(BuiltIn):
    """Find the code and documents that answer a question, when you don't know their names."""

    name = "search_knowledge"
    is_step = True
    query: str = Field(min_length=1, max_length=2000)

    async def perform(self, context: ToolContext) -> Output:
        chunks, method = await context.knowledge.search(context.project.files(), self.query, HITS)
        width = min(800, (context.observations.page - len(method)) // HITS - 10)
        hits = [
            f"{chunk.path}:{chunk.first_line}-{chunk.last_line} {chunk.name}\n"
            + numbered(split_lines(chunk.text)[:HIT_LINES], chunk.first_line)
            for chunk in chunks
        ]
        shown = [hit if len(hit) <= width else hit[:width] + "…" for hit in hits]
        return Output("\n\n".join([method, *(shown or ["Nothing matches."])]), asked_for=True)


READING: list[type[BuiltIn]] = [ListFiles, ReadFile, ReadOutput, Grep, RepoMap, SearchKnowledge]
