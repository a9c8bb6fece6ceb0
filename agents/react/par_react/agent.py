"""Sets up one agent, the manager or a worker, and runs it until it has an outcome."""

import platform
from contextlib import closing
from functools import partial

from par_react.actions.base import ToolContext
from par_react.actions.toolbox import Toolbox
from par_react.conversation import Conversation
from par_react.endings import ask_for_final_report
from par_react.knowledge.service import Knowledge
from par_react.loop import Loop
from par_react.observations import Observations
from par_react.project import Project
from par_react.run import MANAGER, Run
from par_react.schema import Outcome
from par_worker.steps import in_step

SMALLEST_PAGE = 2100
LARGEST_PAGE = 16_000


async def run_agent(run: Run, name: str, goal: str, project: Project, last_turn: int) -> Outcome:
    is_worker = name != MANAGER
    window = run.persona.model.context_window
    observations = Observations(page=max(SMALLEST_PAGE, min(LARGEST_PAGE, window // 2)))
    with closing(Knowledge(run.cache, run.embedder, run.settings.embedding_wait)) as knowledge:
        context = ToolContext(run, goal, project, knowledge, observations, partial(_delegate, run))
        toolbox = Toolbox(context, is_worker=is_worker)
        tools = list(toolbox.tools.values())
        system = partial(
            run.prompts.render,
            "system",
            persona=run.persona,
            tools=tools,
            working_folder="./",
            os=platform.system(),
            date=run.date,
        )
        map_tokens = min(run.settings.map_tokens, window // 6)
        make_map = partial(knowledge.repo_map, project.files(), goal, map_tokens)
        first = run.prompts.render(
            "goal",
            goal=goal,
            repo_map=await in_step(run.ctx, "map", make_map),
            scope=project.scope if is_worker else [],
            problems=run.mcp_problems,
        )
        conversation = Conversation(run, name, goal, system, first, tools)
        ending = await Loop(name, conversation, toolbox).work(last_turn)
    if isinstance(ending, Outcome):
        return ending
    if is_worker:
        run.turns += 1  # A worker's final report costs a step; the manager's does not.
    return await ask_for_final_report(conversation, ending, run.remaining)


async def _delegate(run: Run, goal: str, project: Project) -> Outcome:
    run.workers += 1
    name = f"worker {run.workers}"
    run.note(name, f"Starting on: {goal}")
    # One step is kept back for the worker's own last prompt.
    last_turn = min(run.max_turns - 1, run.turns + run.settings.worker_turns)
    return await run_agent(run, name, goal, project, last_turn)
