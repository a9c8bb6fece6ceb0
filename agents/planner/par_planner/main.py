"""The planner's export: draft a plan, check it, and send its faults back to the model."""

import json
from pathlib import Path
from string import Template
from typing import Any

from pydantic import ValidationError

from par_planner.checks import Network
from par_planner.methods import matching_task, refine
from par_planner.references import as_text
from par_planner.schema import Draft, Export, Plan, Request, Settings, Task
from par_worker import AgentError, Context, current_context
from par_worker.settings import list_problems, parse_settings

_PROMPT = Template(Path(__file__).with_name("prompt.txt").read_text(encoding="utf-8"))
_SHOWN_FAULTS = 20

# Checked at start, so that `config set` refuses a bad setting and keeps the old workers.
parse_settings(Settings, current_context().settings)


async def plan(request: Request, ctx: Context) -> Plan:
    """Break a goal down into checked calls to other agents. Nothing is carried out."""
    settings = parse_settings(Settings, ctx.settings)
    exports = await _own_exports(ctx) if request.exports is None else request.exports
    messages = _opening(request, exports, settings)

    def check(draft: list[Task]) -> tuple[Network, list[str]]:
        tasks, faults = refine(draft, settings)
        network = Network(tasks, exports, request.results)
        return network, faults or network.faults(settings)

    if request.match_methods and (root := matching_task(request.goal, settings)):
        network, faults = check([root])
        if not faults:
            return Plan(tasks=network.linked(), usage=ctx.model.usage)
        begun = Draft(tasks=refine([root], settings)[0]).model_dump_json(exclude_defaults=True)
        messages += [{"role": "assistant", "content": begun}, _complaint(faults)]

    for _ in range(1 + settings.max_repairs):
        reply = await ctx.model.complete(messages, schema=Draft.model_json_schema(), temperature=0)
        try:
            network, faults = check(Draft.model_validate(reply.parsed).tasks)
        except ValidationError as error:
            unreadable = ["The reply was cut off, or is not one JSON object."]
            faults = unreadable if reply.parsed is None else list_problems(error)
        if not faults:
            return Plan(tasks=network.linked(), usage=ctx.model.usage)
        messages += [reply.message, _complaint(faults)]

    message = (
        f"The plan still has faults after {settings.max_repairs} repairs. {' '.join(faults[:3])} "
        "Reword the goal, or give the planner a stronger model."
    )
    details = {"faults": faults[:_SHOWN_FAULTS], "usage": vars(ctx.model.usage)}
    raise AgentError("no_valid_plan", message, 502, details)


async def _own_exports(ctx: Context) -> list[Export]:
    """Those of the agents in `calls`, but for internal ones and streams that repeat another."""
    tools = await ctx.tools.list()
    twins = {(tool.server, f"{tool.export}_stream") for tool in tools}
    return [
        Export(
            agent=tool.server,
            export=tool.export,
            description=tool.description,
            input_schema=tool.input_schema,
            output_schema=tool.output_schema,
        )
        for tool in tools
        if tool.export and not tool.internal and (tool.server, tool.export) not in twins
    ]


def _opening(request: Request, exports: list[Export], settings: Settings) -> list[dict[str, Any]]:
    methods = [
        json.dumps({"method": name, "description": it.description, "parameters": it.parameters})
        for name, it in settings.methods.items()
    ]
    system = _PROMPT.substitute(
        max_tasks=settings.max_tasks,
        max_depth=settings.max_depth,
        exports="\n".join(json.dumps(_untitled(it.model_dump())) for it in exports) or "None.",
        methods="\n".join(methods) or "None.",
    )
    parts = {"Goal": request.goal, "Context": request.context, "Earlier results": request.results}
    user = "\n\n".join(f"{label}:\n{as_text(part)}" for label, part in parts.items() if part)
    return [{"role": "system", "content": system}, {"role": "user", "content": user}]


def _untitled(schema: Any) -> Any:
    """Without the titles that Pydantic makes of each field's name, which only cost tokens."""
    if not isinstance(schema, dict):
        return schema
    kept = {key: it for key, it in schema.items() if key != "title" or not isinstance(it, str)}
    return {key: _untitled(it) for key, it in kept.items()}


def _complaint(faults: list[str]) -> dict[str, Any]:
    listed = "\n".join(f"- {fault}" for fault in faults[:_SHOWN_FAULTS])
    return {"role": "user", "content": f"The plan has faults:\n{listed}\nSend all of it again."}
