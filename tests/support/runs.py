"""Starts and watches runs on a test's supervisor."""

import json

from tests.support.supervisor import wait_until, write_agent

ENDED = ("succeeded", "failed", "cancelled", "interrupted", "skipped")

# Handlers note each beginning in the workspace, and wait there for a file that the test makes.
MAIN = """
import asyncio, os, time
from par_worker import AgentError, Context

def note(ctx, name, line):
    with open(ctx.workspace / name, "a") as file:
        file.write(f"{line}\\n")

async def opened(ctx, gate):
    while not (ctx.workspace / f"{gate}.open").exists():
        await asyncio.sleep(0.01)

async def echo(request: dict):
    return request

async def whoami(ctx: Context):
    run = ctx.run and {"id": ctx.run.id, "attempt": ctx.run.attempt}
    return {"run": run, "agent": ctx.caller.agent, "principal": ctx.caller.principal}

async def refuse(nesting: int = 0, code: str = "no_luck"):
    details = {"why": 1}
    for _ in range(nesting):
        details = [details]
    raise AgentError(code, "Not today.", 409, details)

async def hold(ctx: Context, gate: str, timeout: float | None = None):
    if timeout:
        await ctx.run.set_timeout(timeout)
    note(ctx, gate, os.getpid())
    try:
        await opened(ctx, gate)
    except asyncio.CancelledError:
        note(ctx, gate, "cancelled")
        raise
    return {"attempt": ctx.run.attempt, "version": ctx.agent.version}

async def count(ctx: Context, to: int, gate: str = "", at: int = 0, padding: int = 0):
    for number in range(1, to + 1):
        yield {"n": number} | ({"padding": "x" * padding} if padding else {})
        if number == at:
            await opened(ctx, gate)

async def steps(ctx: Context, gate: str, stop_at: int = -1):
    for step in range(ctx.run.checkpoint or 0, 3):
        if ctx.run.step_mode:
            await ctx.run.pause({"step": step})
        if step == stop_at:
            await opened(ctx, gate)
        note(ctx, gate, step)
        await ctx.run.save(step + 1)
        await ctx.run.emit({"did": step})
    return "all done"

def sync_pause(ctx: Context):
    ctx.sync.run.pause({"asks": "go on?"})
    return ctx.remaining > 0

async def save(ctx: Context, size: int):
    await ctx.run.emit({"type": "big", "text": "x" * size})
    await ctx.run.save("x" * size)

def polite(ctx: Context, gate: str):
    note(ctx, gate, os.getpid())
    while not ctx.cancelled:
        time.sleep(0.01)
    note(ctx, gate, "cancelled")

def deaf(ctx: Context, gate: str):
    note(ctx, gate, os.getpid())
    time.sleep(600)

async def stubborn(ctx: Context, gate: str):
    note(ctx, gate, os.getpid())
    while True:
        try:
            await asyncio.sleep(600)
        except asyncio.CancelledError:
            pass

async def blocking(ctx: Context, gate: str):
    deaf(ctx, gate)

async def die(ctx: Context, gate: str):
    note(ctx, gate, ctx.run.attempt)
    os._exit(7)

async def receive(ctx: Context, log: str, n: int, failures: int = 0, gate: str = ""):
    note(ctx, log, f"begin {n}")
    await (opened(ctx, gate) if gate else asyncio.sleep(0.005))
    note(ctx, log, f"end {n}")
    if ctx.run.attempt <= failures:
        raise RuntimeError("not yet")

async def publish(ctx: Context, topic: str, message: dict):
    return await ctx.publish(topic, message)

async def loop(ctx: Context):
    await ctx.publish("loop")

async def ask(ctx: Context, gate: str):
    await ctx.model.complete([{"role": "user", "content": "Hello"}])
    note(ctx, gate, ctx.run.attempt)
    await opened(ctx, gate)

async def run(ctx: Context):
    if ctx.settings.get("asks"):
        await ctx.model.complete([{"role": "user", "content": "Hello"}])
    if (ctx.workspace / "broken").exists():
        raise RuntimeError("broken")
"""
_EXPORTS = (
    "echo whoami refuse hold count steps sync_pause save polite deaf stubborn blocking die "
    "receive publish loop ask run"
)


def deploy(sup, name, version="1.0.0", without=(), **keys):
    exports = [{"name": n, "handler": f"main:{n}"} for n in _EXPORTS.split() if n not in without]
    exports.append({"name": "hidden", "handler": "main:whoami", "internal": True})
    manifest = json.dumps({"name": name, "version": version, "exports": exports, **keys})
    return sup.deploy(write_agent(sup.folder / "agents" / f"{name}-{version}", manifest, MAIN))


def bearer(token):
    return {"authorization": f"Bearer {token}"} if token else {}


def try_start(sup, agent, export, input=None, token=None, key=None, **more):
    headers = bearer(token) | ({"idempotency-key": key} if key else {})
    body = {"agent": agent, "export": export, "input": input, **more}
    return sup.http.post("/v1/runs", json=body, headers=headers)


def start(sup, agent, export, input=None, **more):
    reply = try_start(sup, agent, export, input, **more)
    assert reply.status_code == 202, reply.text
    return reply.json()["id"]


def get(sup, run_id):
    return sup.http.get(f"/v1/runs/{run_id}").raise_for_status().json()


def act(sup, run_id, action, **body):
    return sup.http.post(f"/v1/runs/{run_id}/{action}", json=body or None).raise_for_status().json()


def reaches(sup, run_id, *states):
    def reached():
        run = get(sup, run_id)
        return run if run["state"] in states else None

    return wait_until(reached, message=lambda: f"{get(sup, run_id)}\n{sup.output()}")


def ended(sup, run_id):
    return reaches(sup, run_id, *ENDED)


def listed(sup, token=None, **query):
    """Oldest first."""
    reply = sup.http.get("/v1/runs", params={"limit": 1000, **query}, headers=bearer(token))
    return reply.raise_for_status().json()["runs"][::-1]


def parse_events(lines):
    """Yields (id, event, data)."""
    fields = {}
    for line in lines:
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif "data" in fields:
            yield int(fields.get("id", 0)), fields.get("event"), json.loads(fields["data"])
            fields = {}


def events(sup, run_id, after=None):
    headers = {"last-event-id": str(after)} if after else {}
    reply = sup.http.get(f"/v1/runs/{run_id}/events", headers=headers).raise_for_status()
    return list(parse_events(reply.text.split("\n")))


def states(sup, run_id):
    return [data["state"] for _, event, data in events(sup, run_id) if event == "state"]


def notes(sup, agent, name):
    path = sup.workspace(agent) / name
    return path.read_text().splitlines() if path.exists() else []


def begun(sup, agent, gate):
    """The pid of the worker in which the handler began."""
    return int(wait_until(lambda: notes(sup, agent, gate))[0])


def open_gate(sup, agent, gate):
    (sup.workspace(agent) / f"{gate}.open").touch()
