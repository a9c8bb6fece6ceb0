"""What each kind of step does, once its inputs are known. `set` is in steps.py."""

import asyncio
import json
from typing import Any

from apkg_tools.workflow_format.definition import Step, Workflow
from par_wire.errors import AgentError, CallError
from par_worker._workflow.files import read_file, write_file
from par_worker._workflow.prompts import ask, pick_call
from par_worker.context import Context


async def perform(ctx: Context, workflow: Workflow, step: Step, inputs: dict[str, Any]) -> Any:
    match step.action:
        case "tool":
            return await _call_tool(ctx, workflow, step, inputs)
        case "agent":
            return await _call_agent(ctx, step, inputs.get("input"))
        case "read":
            return await asyncio.to_thread(read_file, ctx.workspace, inputs["read"])
        case "write":
            content = inputs["input"]
            return await asyncio.to_thread(write_file, ctx.workspace, inputs["write"], content)
        case _:
            return await ask(ctx, workflow, step, inputs)


async def _call_tool(ctx: Context, workflow: Workflow, step: Step, inputs: dict[str, Any]) -> Any:
    name, arguments = step.tools[0], inputs.get("input", {})
    if not isinstance(arguments, dict):
        message = (
            f"a tool's `input` must be a mapping, but it is {arguments!r:.100}. "
            "Write it as {ARGUMENT: VALUE}."
        )
        raise AgentError("expression_failed", message, 422)
    if step.asks_model:
        name, arguments = await pick_call(ctx, workflow, step, inputs["instruction"], arguments)
    return await call_tool(ctx, name, arguments)


async def call_tool(ctx: Context, name: str, arguments: dict[str, Any]) -> Any:
    # The timeout is a little past the run's deadline, so the run's own timeout is the one reported.
    result = await ctx.tools.call(name, arguments, timeout=(ctx.remaining or 0) + 1)
    # Replace NaN and lone surrogates: the tool has acted, so its result must be storable.
    text = json.dumps(result, ensure_ascii=False).encode(errors="replace")
    return json.loads(text, parse_constant=lambda _: None)


async def _call_agent(ctx: Context, step: Step, input: Any) -> Any:
    try:
        try:
            return await ctx.call(step.agent, step.export, input)
        except CallError as error:
            if error.code != "streaming_export":
                raise
            return [item async for item in ctx.stream(step.agent, step.export, input)]
    except CallError as error:
        raise error.uncaught() from None
