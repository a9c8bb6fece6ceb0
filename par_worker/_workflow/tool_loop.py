"""A workflow with objectives and no steps: the model calls tools until it says that it is done."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from functools import partial
from typing import Any

from apkg_tools.workflow_format.language import to_json
from par_wire.errors import AgentError
from par_worker._workflow.actions import call_tool
from par_worker._workflow.execution import Execution
from par_worker._workflow.files import read_file, write_file
from par_worker._workflow.prompts import as_text, opening_messages, reply_text, whole_reply
from par_worker.model import ToolCall

LONGEST_OBSERVATION = 20_000
MOST_CALLS_PER_TURN = 20

_TASK = (
    "Use the tools to meet the objectives. Then reply, with no tool call, with what you did and "
    "anything you could not do. `state` is what earlier runs kept. What is new is what happened "
    "from state.last_run until `started`."
)


def _builtin_tool(name: str, description: str, **parameters: str) -> dict[str, Any]:
    properties = {key: {"type": kind} for key, kind in parameters.items()}
    schema = {"type": "object", "properties": properties, "required": list(parameters)}
    return {"name": name, "description": description, "parameters": schema}


_READ = _builtin_tool("workspace_read", "Read a text file in the workspace.", path="string")
_WRITE = _builtin_tool(
    "workspace_write",
    "Write a text file in the workspace, such as reports/summary.md.",
    path="string",
    text="string",
)
_SET = _builtin_tool("state_set", "Keep these keys and values for later runs.", values="object")
_BUILTIN_TOOLS = {tool["name"]: tool for tool in (_READ, _WRITE, _SET)}


async def run_tool_loop(run: Execution) -> str:
    progress = run.progress
    if not progress.messages:
        state = await run.store.once("(state)", run.state)
        facts = {"input": run.input, "state": state, "started": progress.started}
        progress.messages = opening_messages(run.workflow, _TASK, to_json(facts))
    offered = [tool.for_model() for tool in await run.ctx.tools.list()]
    tools = {tool["name"]: tool for tool in offered} | _BUILTIN_TOOLS
    while True:
        for pending in progress.pending:
            call = ToolCall(**pending)
            label = {"step": call.name[:128], "index": progress.iterations - 1}
            # A message's number is the one name that two like calls can't share.
            name = f"{label['step']}[{len(progress.messages)}]"
            work = partial(_use_tool, run, call, label)
            content = await _once(run, name, label, f"tool {label['step']}", call.arguments, work)
            progress.messages.append({"role": "tool", "tool_call_id": call.id, "content": content})
        if progress.messages[-1]["role"] == "assistant":
            return str(progress.messages[-1]["content"])
        run.check_iterations(1)
        name = f"(model)[{progress.iterations}]"
        label = {"step": "model", "index": progress.iterations}
        with run.attributing_errors(f"model[{progress.iterations}]", label):
            turn = partial(_take_turn, run, list(tools.values()))
            last = progress.messages[-1]["content"]
            message, progress.pending = await _once(run, name, label, "instruction", last, turn)
        progress.messages.append(message)
        progress.iterations += 1


async def _once(
    run: Execution,
    name: str,
    label: dict[str, Any],
    action: str,
    input: Any,
    work: Callable[[], Awaitable[Any]],
) -> Any:
    if is_new := not run.store.has(name):
        await run.begin(label, action, {"input": input})
    result = await run.store.once(name, work)
    if is_new:
        await run.report("step_finished", label)
    return result


async def _take_turn(run: Execution, tools: list[dict[str, Any]]) -> list[Any]:
    """The model's message, and the tool calls in it."""
    reply = await whole_reply(run.ctx, run.workflow, None, run.progress.messages, tools)
    if len(reply.tool_calls) > MOST_CALLS_PER_TURN:
        message = (
            f"the model asked for over {MOST_CALLS_PER_TURN} tool calls at once. "
            "Resume the run to ask again, or narrow the objectives."
        )
        raise AgentError("model_reply_unusable", message, 502)
    ending = {} if reply.tool_calls else {"content": reply_text(reply)}
    return [reply.message | ending, [asdict(call) for call in reply.tool_calls]]


async def _use_tool(run: Execution, call: ToolCall, label: dict[str, Any]) -> str:
    try:
        return _trimmed(as_text(await _result_of(run, call)))
    except AgentError as error:  # The model may find another way.
        label["error"] = run.summarise(error)
        return _trimmed(f"Error: {error.message}")


async def _result_of(run: Execution, call: ToolCall) -> Any:
    arguments, workspace = call.arguments, run.ctx.workspace
    if call.error:
        raise AgentError("invalid_input", call.error)
    if call.name not in _BUILTIN_TOOLS:
        return await call_tool(run.ctx, call.name, arguments)
    required = _BUILTIN_TOOLS[call.name]["parameters"]["required"]
    if not set(required) <= set(arguments):
        raise AgentError("invalid_input", f"{call.name} needs {' and '.join(required)}.")
    if call.name == "workspace_read":
        return await asyncio.to_thread(read_file, workspace, arguments["path"])
    if call.name == "workspace_write":
        return await asyncio.to_thread(write_file, workspace, arguments["path"], arguments["text"])
    if not isinstance(arguments["values"], dict) or "last_run" in arguments["values"]:
        raise AgentError("invalid_input", "values must be an object, with no last_run in it.")
    await asyncio.to_thread(run.records.overwrite_values, arguments["values"])
    return "Kept."


def _trimmed(text: str) -> str:
    if len(text) <= LONGEST_OBSERVATION:
        return text or "(empty)"
    half, left_out = LONGEST_OBSERVATION // 2, len(text) - LONGEST_OBSERVATION
    return f"{text[:half]}\n[{left_out:,} characters left out]\n{text[-half:]}"
