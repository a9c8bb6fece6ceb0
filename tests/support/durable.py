"""A durable agent for tests, and ways to look at its runs."""

import json

from tests.support.runs import bearer, get, notes, reaches
from tests.support.supervisor import write_agent

# Each step's function notes that it ran, in a file of the workspace that is named after the run.
MAIN = """
import asyncio, dataclasses, datetime, decimal, os, random, threading, time
from concurrent.futures import ThreadPoolExecutor
from pydantic import BaseModel, field_validator
from par_worker import AgentError, CallError, Context, current_context

def did(what, result=None):
    ctx = current_context()
    with open(ctx.workspace / ctx.run.id, "a") as file:
        file.write(f"{what}\\n")
    return what if result is None else result

def is_set(ctx, flag):
    return (ctx.workspace / flag).exists()

def crash(ctx, times=1):
    if ctx.run.attempt <= times:
        os._exit(9)

async def slowly(what, seconds):
    await asyncio.sleep(seconds)
    return did(what)

async def until(what, flag):
    did(what)
    while not is_set(current_context(), flag):
        await asyncio.sleep(0.01)
    return what

def unless(what, flag):
    did(what)
    if not is_set(current_context(), flag):
        raise Declined(what, reason="not yet")
    return what

class Declined(Exception):
    def __init__(self, order, *, reason):
        super().__init__(f"{order} was declined: {reason}")
        self.reason, self.lock = reason, threading.Lock()

class Verdict(BaseModel):
    approved: bool
    amount: int = 0

    @field_validator("amount")
    @classmethod
    def even(cls, amount):
        assert amount % 2 == 0, "it must be even"
        return amount

@dataclasses.dataclass
class Point:
    x: int

async def refund(ctx: Context, by: str = "caller", timeout: float | None = None):
    amount = await ctx.run.step("look-up", did, "look-up", 40)
    await ctx.run.emit({"amount": amount})
    try:
        ok = await ctx.run.ask("approve", f"Refund {amount}?", schema=bool, by=by, timeout=timeout)
    except TimeoutError:
        return "nobody answered"
    await ctx.run.step("decide", did, "paid" if ok else "refused")
    return {"paid": ok, "version": ctx.agent.version}

def refund_sync(ctx: Context):
    here = threading.get_ident()
    same = ctx.sync.run.step("look-up", lambda: did("look-up") and threading.get_ident() == here)
    try:
        return [same, ctx.sync.run.ask("approve", "Refund?", schema=bool)]
    except Exception:
        did("took the wait for a failure")

async def quick(ctx: Context, n: int = 1):
    return [await ctx.run.step("count", did, i) for i in range(n)]

async def nap(ctx: Context, seconds: float):
    await ctx.run.sleep("nap", seconds)
    return ctx.run.attempt

async def typed(ctx: Context):
    wanted = [
        Point(1), Verdict(approved=True), (1, 2), {1: b"\\x89"}, {"a"}, float("inf"), "\\ud800",
        datetime.date(2026, 1, 2), decimal.Decimal("1.10"), {"plain": [1, 2.5, None, "é"]},
    ]
    got = [await ctx.run.step("value", lambda v=value: did("value") and v) for value in wanted]
    errors = []
    for fail in (lambda: unless("pay", "never"), lambda: open("/missing"), lambda: {}["key"]):
        try:
            await ctx.run.step("fail", fail)
        except (Declined, OSError, KeyError) as error:
            errors.append([type(error).__name__, str(error), getattr(error, "reason", None)])
    crash(ctx)
    return {"same": got == wanted, "errors": errors}

async def fan_out(ctx: Context):
    async def branch(name):
        await asyncio.sleep(random.random() / 50)
        first = await ctx.run.step("work", lambda: slowly(f"{name}1", random.random() / 50))
        return [first, await ctx.run.step("work", lambda: did(f"{name}2"))]

    results = await asyncio.gather(*map(branch, "abcd"))
    crash(ctx, 2)
    return results

async def race(ctx: Context):
    delays = {"slow": 0.2, "quick": 0, "never": 600}
    tasks = [asyncio.create_task(ctx.run.step(n, slowly, n, s)) for n, s in delays.items()]
    finishers = asyncio.as_completed(tasks)
    order = [await next(finishers), await next(finishers)]
    tasks[2].cancel()
    try:
        await asyncio.wait_for(ctx.run.step("late", until, "late", "never"), 0.2)
    except TimeoutError:
        order.append("timed out")
    await ctx.run.step("report", did, "report", order)
    crash(ctx)
    return order

def pooled(ctx: Context):
    def work(n):
        return ctx.sync.run.step("square", lambda n: did(n, n * n), n)

    from par_worker.context import CURRENT
    with ThreadPoolExecutor(3, initializer=CURRENT.set, initargs=(ctx,)) as pool:
        squares = list(pool.map(work, [1, 2, 3]))
    crash(ctx)
    return squares

async def wander(ctx: Context, how: str):
    await ctx.run.step("first", did, "first")
    if ctx.run.attempt == 1:
        await ctx.run.step("charge", did, "charge")
        crash(ctx)
    try:
        if how == "name":
            await ctx.run.step("ship", did, "ship")
        elif how == "input":
            await ctx.run.step("charge", did, "twice as much")
        elif how == "branch":
            await asyncio.gather(ctx.run.step("ship", did, "ship"))
    except BaseException:
        pass
    return "went on"

async def fragile(ctx: Context, flag: str):
    try:
        await ctx.run.step("optional", unless, "optional", flag)
    except Declined:
        await ctx.run.step("fallback", did, "fallback")
    try:
        return [await ctx.run.step("pay", unless, "pay", flag), ctx.agent.version]
    except Declined:
        await ctx.run.step("alert", did, "alert")
        raise

async def limited(ctx: Context, flag: str):
    one_at_a_time = asyncio.Semaphore(1)

    async def branch(name, work, *more):
        async with one_at_a_time:
            return await ctx.run.step(name, work, name, *more)

    branches = branch("a", unless, flag), branch("b", did)
    results = await asyncio.gather(*branches, return_exceptions=True)
    if isinstance(results[0], Exception):
        raise results[0]
    return results

async def keyed(ctx: Context):
    def charge():
        did(ctx.run.idempotency_key)
        crash(ctx)

    await ctx.run.step("charge", charge)
    await ctx.run.step("charge", charge)

async def panel(ctx: Context):
    return await asyncio.gather(
        ctx.run.ask("legal", "Is it legal?", schema=Verdict),
        ctx.run.ask("code", "Which code?", schema={"type": "string", "pattern": "^[A-Z]+$"}),
        ctx.run.step("meanwhile", slowly, "meanwhile", 0.1),
    )

async def jury(ctx: Context, by: list[str]):
    return await asyncio.gather(*(ctx.run.ask("vote", f"{n}?", by=b) for n, b in enumerate(by)))

async def keys(ctx: Context):
    def has_keys():
        return "MODEL_API_KEYS" in os.environ

    before = await ctx.run.step("look", has_keys)
    await ctx.run.ask("again", "Again?")
    return [before, await ctx.run.step("look", has_keys), ctx.agent.version]

async def log_in(ctx: Context):
    header = await ctx.run.step("header", lambda: {"auth": f"Bearer {os.environ['KEY']}"})
    crash(ctx)
    return header["auth"].endswith(os.environ["KEY"])

async def use_tool(ctx: Context, name: str):
    return await ctx.tools.call(name)

async def gated(ctx: Context, flag: str):
    await ctx.run.step("before", did, "before")
    await ctx.run.step("during", until, "during", flag)
    return [await ctx.run.step("after", did, "after"), ctx.agent.version]

async def patient(ctx: Context, n: int):
    return len([await ctx.run.step("wait", slowly, i, 0.5) for i in range(n)])

async def doomed(ctx: Context):
    await ctx.run.step("first", did, "first")
    os._exit(9)

async def misuse(ctx: Context, how: str):
    match how:
        case "large":
            await ctx.run.step("large", lambda: "x" * 9_000_000)
        case "local":
            await ctx.run.step("local", lambda: lambda: 1)
        case "history":
            while True:
                await ctx.run.step("large", lambda: "x" * 4_000_000)
        case "nested":
            await ctx.run.step("outer", ctx.run.sleep, "inner", 1)
        case "schema":
            await ctx.run.ask("odd", "?", schema={"type": "word"})
        case "forever":
            await ctx.run.sleep("forever", float("inf"))

async def relay(ctx: Context, agent: str, export: str, input: dict = {}, crashes: int = 0):
    try:
        result = await ctx.call(agent, export, input)
    except CallError as error:
        result = {"code": error.code, "details": error.details}
    if crashes:
        crash(ctx, crashes)
    return result

async def listen(ctx: Context, agent: str, export: str, input: dict, enough: int = 0):
    heard = []
    async for item in ctx.stream(agent, export, input):
        heard.append(await ctx.run.step("hear", did, json_of(item)))
        if len(heard) == enough:
            break
    crash(ctx)
    return heard

def json_of(item):
    import json
    return json.dumps(item)

async def announce(ctx: Context, topic: str):
    runs = await ctx.publish(topic, {})
    crash(ctx)
    return runs

async def story(ctx: Context, ask: bool = False):
    for n in range(2):
        yield await ctx.run.step("line", did, n)
    if ask:
        yield await ctx.run.ask("more", "More?")

async def plain(ctx: Context):
    await ctx.run.step("step", did, "step")

async def either(ctx: Context):
    return ctx.run and await ctx.run.step("step", did, "step")
"""
_DURABLE = (
    "refund refund_sync quick nap typed fan_out race pooled wander fragile limited keyed panel "
    "gated patient doomed misuse relay listen announce story jury keys log_in use_tool"
)


def deploy(sup, name, version="1.0.0", main=MAIN, without=(), **keys):
    exports = [
        {"name": n, "handler": f"main:{n}", "durable": True}
        for n in _DURABLE.split()
        if n not in without
    ]
    exports += [
        {"name": "plain", "handler": "main:plain"},
        {"name": "plain_relay", "handler": "main:relay"},
        {"name": "either", "handler": "main:either", "durable": "runs"},
    ]
    manifest = json.dumps({"name": name, "version": version, "exports": exports, **keys})
    return sup.deploy(write_agent(sup.folder / "agents" / f"{name}-{version}", manifest, main))


def done(sup, run_id):
    """What the run's steps did, over all attempts."""
    return notes(sup, get(sup, run_id)["agent"], run_id)


def steps(sup, run_id):
    return sup.http.get(f"/v1/runs/{run_id}/steps").raise_for_status().json()["steps"]


def waiting(sup, run_id):
    run = reaches(sup, run_id, "waiting", "failed", "succeeded")
    assert run["state"] == "waiting", run
    return run


def output(sup, run_id):
    run = reaches(sup, run_id, "succeeded", "failed", "interrupted", "cancelled")
    assert run["state"] == "succeeded", (run["error"], sup.logs(run["agent"]))
    return run["output"]


def failure(sup, run_id):
    run = reaches(sup, run_id, "succeeded", "failed", "interrupted", "cancelled")
    assert run["state"] == "failed", run
    return run["error"]


def answer(sup, run_id, value, token=None, **which):
    body = {"value": value, **which}
    return sup.http.post(f"/v1/runs/{run_id}/answer", json=body, headers=bearer(token))


def set_flag(sup, agent, flag):
    (sup.workspace(agent) / flag).touch()
