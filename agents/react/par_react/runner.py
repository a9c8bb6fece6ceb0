"""Carries out one request, from the files sent to the diff returned."""

import asyncio
from dataclasses import asdict
from functools import partial

from par_react.actions.toolbox import BUILT_IN
from par_react.agent import run_agent
from par_react.diff import make_diff
from par_react.run import MANAGER, PYTHON_EXEC, Emit, Run, read_setup
from par_react.schema import Request, Result
from par_worker import Context
from par_worker.files import as_artifacts
from par_worker.steps import in_step
from par_worker.tools import ToolError


async def run_request(request: Request, ctx: Context, emit: Emit) -> Result:
    project = await asyncio.to_thread(request.project)
    setup = await in_step(ctx, "setup", partial(read_setup, ctx), request.persona)
    run = await asyncio.to_thread(Run, request, ctx, emit, setup)
    run.trajectory.write(
        "run",
        **request.model_dump(exclude={"files"}),
        files=list(project.original),
        request_id=ctx.request_id,
        caller=asdict(ctx.caller),
    )
    try:
        await asyncio.to_thread(run.trajectory.remove_oldest, run.settings.keep_trajectories)
        await _list_mcp_tools(run)
        outcome = await run_agent(run, MANAGER, request.goal, project, run.max_turns)
        run.evidence.add_to(outcome, project)
        result = Result(
            **outcome.model_dump(),
            steps=run.steps,
            artifacts=as_artifacts(dict(sorted(project.written.items()))),
            diff=await asyncio.to_thread(make_diff, project),
            usage=ctx.model.usage,
            trajectory=run.trajectory.name,
        )
    except BaseException as error:
        run.trajectory.write("error", error=type(error).__name__, message=str(error))
        raise
    run.trajectory.write("result", **result.model_dump(exclude={"steps"}))
    return result


async def _list_mcp_tools(run: Run) -> None:
    try:
        # `calls` has python-exec for the built-in tools. Its exports would bypass their evidence.
        run.mcp_tools = [tool for tool in await run.ctx.tools.list() if tool.server != PYTHON_EXEC]
        run.mcp_problems = run.ctx.tools.problems
    except ToolError as error:
        run.mcp_problems = [error.message]
    for problem in run.mcp_problems:
        run.note(MANAGER, problem)
    known = {*BUILT_IN, *(tool.name for tool in run.mcp_tools)}
    if unknown := ", ".join(sorted(set(run.settings.tools or ()) - known)):
        run.note(MANAGER, f"settings.tools names {unknown}, but no such tool was found.")
