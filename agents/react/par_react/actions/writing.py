"""Tools that change the run's copy of the files."""

import asyncio

from par_react.actions.base import BuiltIn, Output, ToolContext
from par_react.child import ChildFailed
from par_react.errors import ActionFailed
from par_react.lint import new_findings
from par_worker.edits import EditFailed, apply_edit, numbered, split_lines
from par_worker.steps import in_step

MOST_FINDINGS = 10


class EditFile(BuiltIn):
    """Replace old with new. Quote old exactly, without line numbers, and with enough lines that
    it occurs once."""

    name = "edit_file"
    path: str
    old: str
    new: str

    async def perform(self, context: ToolContext) -> Output:
        before = context.project.read(self.path)
        try:
            after, line = await asyncio.to_thread(apply_edit, before, self.old, self.new)
        except EditFailed as error:
            raise ActionFailed(str(error)) from None
        if after == before:
            raise ActionFailed("`new` is the same as `old`, so nothing changed.")
        context.project.write(self.path, after)
        first = max(1, line - 1)
        last = line + min(self.new.count("\n"), 12) + 1
        shown = numbered(split_lines(after)[first - 1 : last], first)
        findings = await _findings(context, self.path, before, after)
        return Output(f"Edited {self.path}:\n{shown}{findings}")


class WriteFile(BuiltIn):
    """Create a file, or replace the whole of one."""

    name = "write_file"
    path: str
    content: str

    async def perform(self, context: ToolContext) -> Output:
        before = context.project.find(self.path)
        context.project.write(self.path, self.content)
        old_text = before if isinstance(before, str) else ""
        findings = await _findings(context, self.path, old_text, self.content)
        did = "Created" if before is None else "Replaced"
        return Output(f"{did} {self.path} ({len(split_lines(self.content))} lines).{findings}")


async def _findings(context: ToolContext, path: str, before: str, after: str) -> str:
    try:
        findings = await in_step(context.run.ctx, "lint", new_findings, path, before, after)
    except ChildFailed as error:  # The file is already written, so the action itself succeeded.
        return f"\nThe change was not checked: {error}"
    if not findings:
        return ""
    return "\n".join(["\nThis change brought new problems:", *findings[:MOST_FINDINGS]])
