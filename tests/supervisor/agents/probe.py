"""The main.py of the agent that these tests deploy. Each export shows one behaviour or fault."""

import asyncio
import ctypes
import errno
import itertools
import os
import resource
import select
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from par_worker import CallError, Context

MB = 2**20
kept = []


async def who(ctx: Context, key: str | None = None, seconds: float = 0):
    await asyncio.sleep(seconds)
    return {"pid": os.getpid(), "version": ctx.agent.version, "settings": ctx.settings}


async def hold(ctx: Context, label: str, key: str | None = None):
    """Stays in flight until the test deletes its file."""
    file = ctx.workspace / f"held-{label}"
    file.write_text(str(os.getpid()))
    while file.exists():
        await asyncio.sleep(0.01)
    return await who(ctx)


async def ticks():
    for number in itertools.count():
        yield number
        await asyncio.sleep(0.02)


async def relay(ctx: Context, agent: str, export: str = "who", input: dict | None = None):
    try:
        return {"status": 200, **await ctx.call(agent, export, input)}
    except CallError as error:
        return {"status": error.status, "code": error.code}


async def relay_to_the_dead(ctx: Context, agent: str):
    """Calls again in the instant that the worker which answered first has ended."""
    process = os.pidfd_open((await ctx.call(agent, "who"))["pid"])
    (ctx.workspace / "watching").touch()
    while not select.select([process], [], [], 0)[0]:
        pass
    os.close(process)
    return await relay(ctx, agent)


async def fan_out(ctx: Context, agent: str, calls: int):
    """Fans out, and gives the statuses that came back."""
    replies = asyncio.gather(*(relay(ctx, agent) for _ in range(calls)))
    await asyncio.sleep(0)
    (ctx.workspace / "fanned-out").touch()
    return sorted({reply["status"] for reply in await replies})


async def die(code: int):
    print("my last words", flush=True)
    os._exit(code)


async def segfault():
    ctypes.string_at(0)


async def block_loop(seconds: float):
    time.sleep(seconds)
    return os.getpid()


def block_thread(seconds: float):
    time.sleep(seconds)
    return os.getpid()


async def spawn():
    """A child, one in a session of its own, and an orphan."""
    children = [subprocess.Popen(["sleep", "999"], start_new_session=own) for own in (False, True)]
    kept.extend(children)
    orphan = subprocess.check_output("sleep 999 >/dev/null 2>&1 & echo $!", shell=True)
    return [*(child.pid for child in children), int(orphan)]


async def fork():
    """A copy of the worker, which holds every one of its sockets open."""
    if (child := os.fork()) == 0:
        time.sleep(999)
        os._exit(0)
    return child


async def say(text: str, times: int = 1):
    for _ in range(times):
        os.write(1, text.encode("latin-1"))


async def flood():
    kept.append(subprocess.Popen(["yes", "a flood of output"]))


async def spin():
    kept.extend(subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(3))


async def hog(megabytes: int):
    for _ in range(megabytes):
        kept.append(b"x" * MB)
    await asyncio.sleep(60)


def hog_in_children(children: int, megabytes: int):
    """Returns the status of the first child to end."""
    code = f"import time; kept = b'x' * {megabytes * MB}; time.sleep(999)"
    started = [subprocess.Popen([sys.executable, "-S", "-c", code]) for _ in range(children)]
    while not (ended := [child for child in started if child.poll() is not None]):
        time.sleep(0.02)
    for child in started:
        child.kill()
        child.wait()
    return ended[0].returncode


async def storm(processes: int):
    """Returns how many it could start."""
    started = []
    try:
        for _ in range(processes):
            started.append(subprocess.Popen(["sleep", "999"], start_new_session=True))
    except BlockingIOError:
        for child in started:
            child.kill()
            child.wait()
    else:
        await asyncio.sleep(60)
    return len(started)


async def fill(ctx: Context, files: int, megabytes: int):
    """Returns the name of the error that stopped it."""
    try:
        for number in range(files):
            with open(ctx.workspace / f"fill-{megabytes}-{number}", "wb", buffering=0) as file:
                for _ in range(megabytes * 256):
                    file.write(b"x" * 4096)
    except OSError as error:
        return errno.errorcode[error.errno]


async def open_files(count: int):
    opened = []
    try:
        for _ in range(count):
            opened.append(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return errno.errorcode[error.errno]
    finally:
        for descriptor in opened:
            os.close(descriptor)


async def rlimit(name: str):
    return resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))


def multiply(threads: int):
    import numpy

    together = threading.Barrier(threads)

    def work(_):
        together.wait()
        return float((numpy.ones((200, 200)) @ numpy.ones((200, 200)))[0, 0])

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, range(threads)))
