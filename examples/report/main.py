from pydantic import BaseModel

from par_worker import AgentError, Context


class Report(BaseModel):
    words: int
    commonest: str
    reports_so_far: int


async def describe(text: str, ctx: Context) -> Report:
    """Gives a text's length and its commonest word."""
    counts = await ctx.call("word-count", "count", {"text": text})
    if not counts:
        raise AgentError("empty_text", "The text has no words. Send at least one.")
    with ctx.state.edit() as state:
        number = state["reports"] = state.get("reports", 0) + 1
    return Report(words=sum(counts.values()), commonest=next(iter(counts)), reports_so_far=number)
