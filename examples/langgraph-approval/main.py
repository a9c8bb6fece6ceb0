"""Runs the graph as a durable export, in which each `interrupt()` becomes a question.

LangGraph keeps the graph's state, in a thread named after the run. PAR keeps the wait.
"""

# The libraries are installed at deploy, so a checkout doesn't have them.
# mypy: disable-error-code="import-not-found"

from typing import Any

from graph import builder
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command

from par_worker import Context


async def announce(topic: str, ctx: Context) -> dict[str, str]:
    """Draft an announcement, and revise it until a person approves."""
    run, database = ctx.run, str(ctx.workspace / "checkpoints.db")
    assert run is not None  # Every call to a durable export is a run.

    async def advance(answers: dict[str, str]) -> dict[str, Any]:
        """Runs the graph to its next interrupts, or to its end."""
        config = {"configurable": {"thread_id": run.id}}
        async with AsyncSqliteSaver.from_conn_string(database) as saver:
            graph = builder.compile(checkpointer=saver)
            # After a crash this step runs again, and must go on from LangGraph's checkpoint.
            # So the input is given only once, and each answer names the interrupt that it is for.
            start = None if await saver.aget_tuple(config) else {"topic": topic}
            given = Command(resume=answers) if answers else start
            state = await graph.ainvoke(given, config, durability="sync")
        questions = {each.id: each.value for each in state.pop("__interrupt__", [])}
        return {"state": state, "questions": questions}

    async def forget() -> None:
        async with AsyncSqliteSaver.from_conn_string(database) as saver:
            await saver.adelete_thread(run.id)

    reached = await run.step("graph", advance, {})
    while questions := reached["questions"]:
        answers = {key: await run.ask("review", text, str) for key, text in questions.items()}
        reached = await run.step("graph", advance, answers)
    await run.step("forget", forget)
    return {"text": reached["state"]["text"]}
