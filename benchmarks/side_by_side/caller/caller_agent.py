import time
from typing import Any

from par_worker import AgentError, Context


async def time_calls(message: dict[str, Any], calls: int, ctx: Context) -> list[float]:
    """The milliseconds that each round trip took."""
    taken = []
    for _ in range(calls):
        began = time.perf_counter()
        answer = await ctx.call("echo", "echo", message)
        taken.append((time.perf_counter() - began) * 1000)
        if answer != message:
            raise AgentError("wrong_answer", f"The echo answered {answer!r}.", status=500)
    return taken
