"""The orchestrator's export: plan, get approval, run the tasks, and plan again after a failure."""

from typing import Any

from par_orchestrator import report
from par_orchestrator.execution import Execution
from par_orchestrator.results import as_text, files_of, usage_of
from par_orchestrator.schema import Answer, Message, Request, Result, Settings, Status, Task
from par_worker import CallError, Context, current_context
from par_worker.files import as_artifacts
from par_worker.settings import parse_settings

_SHOWN_CHARACTERS = 2000  # Of each value that the planner is told about.
_SHOWN_TURNS = 10

# Checked at start, so that `config set` refuses a bad setting and keeps the old workers.
parse_settings(Settings, current_context().settings)


async def run(request: Request, ctx: Context) -> Result:
    """Carry out a goal of several parts with other agents, and say what was and was not done."""
    return await _carry_out(request, [], ctx)


async def chat(request: Message, ctx: Context) -> Answer:
    """The same as `run`, with a conversation's last message as the goal."""
    assert ctx.run
    turns = request.conversation_history[-_SHOWN_TURNS:]
    earlier = [as_text(turn, _SHOWN_CHARACTERS) for turn in turns]
    result = await _carry_out(Request(goal=request.message), earlier, ctx)
    files = f"\n\nThe files are in the output of the run {ctx.run.id}." if result.artifacts else ""
    return Answer(**dict(result), text=result.answer + files)


async def _carry_out(request: Request, earlier: list[str], ctx: Context) -> Result:
    assert ctx.run
    # In a step, so that a replay takes the same path after the operator has changed them.
    settings = parse_settings(Settings, await ctx.run.step("settings", lambda: ctx.settings))
    work = Execution(ctx, settings, request.model_dump()["files"])
    status: Status | None = None
    ending = ""
    for number in range(1, settings.max_replans + 2):
        try:
            plan = await _plan(request, earlier, number, work, settings, ctx)
        except CallError as error:
            work.count_failure(error.code, error.details)
            if number == 1 and not work.out_of_budget:
                raise  # Nothing was done, and `runs resume` can try again.
            ending = f"No plan could be made for the rest. {error.message}"
            break
        work.add(plan)
        await ctx.run.emit({"type": "plan", "tasks": [task.id for task in plan]})
        needs_approval = request.approve_plan or settings.require_approval
        if needs_approval and not await _is_approved(plan, settings, ctx):
            status, ending = "rejected", "The plan was not approved."
            break
        await work.run(plan)
        if all(task.state == "done" for task in plan):
            status = "completed"
        if work.out_of_budget or not any(task.state == "failed" for task in plan):
            break
    if status is None:
        status = "budget_exhausted" if work.out_of_budget else "partial" if work.done else "failed"
    return Result(
        status=status,
        answer=report.answer(work.tasks, ending),
        tasks=work.tasks,
        artifacts=as_artifacts(files_of(work.tasks)),
        usage=work.usage,
    )


async def _plan(
    request: Request,
    earlier: list[str],
    number: int,
    work: Execution,
    settings: Settings,
    ctx: Context,
) -> list[Task]:
    """The leaves of a plan for what is left of the goal."""
    names = as_text(list(request.files), _SHOWN_CHARACTERS)
    results = {"files": f"The caller's files, {names}, plus those that the needed tasks write."}
    for task in work.done:
        results[task.id] = f"{task.goal}: {as_text(task.output, _SHOWN_CHARACTERS)}"
    failures = [
        {key: as_text(getattr(task, key), _SHOWN_CHARACTERS) for key in ("agent", "input", "error")}
        for task in work.tasks
        if task.state == "failed"
    ]
    context = {"conversation_so_far": earlier, "calls_that_failed": failures}
    asked = {
        "goal": request.goal,
        "context": {name: told for name, told in context.items() if told} or None,
        "exports": await _exports(settings, ctx),
        "results": results,
        "match_methods": number == 1,  # A method would give the plan that has just failed.
    }
    planned = await ctx.call(settings.planner, "plan", asked)
    work.usage += usage_of(planned)
    parents = {task["parent"] for task in planned["tasks"]}
    return [
        Task(**task, plan=number)
        if task["agent"]
        else Task(**task, plan=number, state="impossible", error=task.get("impossible"))
        for task in planned["tasks"]
        if task["id"] not in parents
    ]


async def _exports(settings: Settings, ctx: Context) -> list[dict[str, Any]]:
    """Those of the agents in `calls`, but for the planner's, and streams that repeat another.

    Internal ones are left out too: a client words the goal, and so could choose their input.
    """
    tools = [it for it in await ctx.tools.list() if it.export and it.server != settings.planner]
    twins = {(tool.server, f"{tool.export}_stream") for tool in tools}
    return [
        {
            "agent": tool.server,
            "export": tool.export,
            "description": tool.description,
            "input_schema": tool.input_schema,
            "output_schema": tool.output_schema,
        }
        for tool in tools
        if not tool.internal and (tool.server, tool.export) not in twins
    ]


async def _is_approved(plan: list[Task], settings: Settings, ctx: Context) -> bool:
    assert ctx.run
    question, by = report.approval_question(plan), settings.approval_by
    try:
        return bool(
            await ctx.run.ask("approve", question, bool, by=by, timeout=settings.approval_timeout)
        )
    except TimeoutError:
        return False
