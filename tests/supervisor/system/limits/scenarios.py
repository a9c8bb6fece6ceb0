"""Misbehaving workers under a real Limiter. This process plays the supervisor and the template."""

import asyncio
import concurrent.futures.thread  # noqa: F401  (imported before changing user)
import contextlib
import ctypes
import json
import mmap
import os
import signal
import sys
import threading
import time
import traceback

import psutil

from apkg_tools.manifest import Resources
from par_supervisor.system.limits import Limiter, process_stats
from par_worker.sandbox import marks
from tests.worker.sandbox.scene import become

MB = 1 << 20
_PR_SET_CHILD_SUBREAPER = 36
SCENARIOS = {}


def scenario(function):
    SCENARIOS[function.__name__] = function


async def until(condition):
    async with asyncio.timeout(30):
        while not (result := condition()):
            await asyncio.sleep(0.01)
    return result


def state(pid):
    try:
        return psutil.Process(pid).status()
    except psutil.NoSuchProcess:
        return psutil.STATUS_ZOMBIE


def child(function):
    if (pid := os.fork()) == 0:
        status = 1
        try:
            function()
            status = 0
        finally:
            os._exit(status)
    return pid


def rest():
    time.sleep(100)


def hog(megabytes):
    return [b"x" * MB for _ in range(megabytes)]


def spin():
    deadline = time.monotonic() + 100
    while time.monotonic() < deadline:
        pass


class Worker:
    """Runs `function(say)`, where `say` sends a value to `heard`."""

    count = 0

    def __init__(self, limiter, function, **limits):
        Worker.count += 1
        self.group = limiter.add(os.getpid() * 1000 + Worker.count, Resources(**limits))
        self._said, saying = os.pipe()
        os.set_blocking(self._said, False)

        def boot():
            os.setsid()
            for file in self.group.join_files:
                with open(file, "w") as joining:
                    joining.write("0")
            marks.set_mark(self.group.mark)
            function(lambda value: os.write(saying, json.dumps([value]).ljust(64).encode()))

        self.pid = child(boot)
        self.group.watch(self.pid)
        self.group.end_startup()

    async def heard(self):
        def read():
            with contextlib.suppress(BlockingIOError):
                return json.loads(os.read(self._said, 64))

        return (await until(read))[0]

    async def exit_code(self):
        ended = await until(lambda: os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG))
        return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status


def holding(megabytes):
    return lambda say: (hog(megabytes), say("holding"), rest())


@scenario
async def a_memory_hog_is_killed_and_its_neighbour_is_not(limiter):
    neighbour = Worker(limiter, holding(80), memory=128 * MB)
    await neighbour.heard()
    worker = Worker(limiter, holding(80), memory=48 * MB)
    assert await worker.exit_code() == -signal.SIGKILL
    sentence = "killed for using more than its memory limit of 48MB"
    assert worker.group.stopped_for() == sentence
    await worker.group.destroy()
    assert worker.group.stopped_for() == sentence
    assert state(neighbour.pid) == psutil.STATUS_SLEEPING
    assert neighbour.group.stopped_for() is None
    assert 80 * MB <= neighbour.group.memory_bytes() < 110 * MB


@scenario
async def a_hog_whose_first_thread_has_exited_is_killed(limiter):
    def lose_the_first_thread(say):
        def hog_afterwards():
            while state(os.getpid()) != psutil.STATUS_ZOMBIE:
                time.sleep(0.01)
            holding(80)(say)

        threading.Thread(target=hog_afterwards).start()
        ctypes.CDLL(None).pthread_exit(None)

    assert await Worker(limiter, lose_the_first_thread, memory=48 * MB).exit_code() == -9


@scenario
async def only_the_largest_child_is_killed_and_a_later_exit_is_not_blamed(limiter):
    def family(say):
        small = child(lambda: (hog(20), rest()))
        say(small)
        say(os.waitpid(child(lambda: (hog(90), rest())), 0)[1])
        rest()

    worker = Worker(limiter, family, memory=100 * MB)
    small = await worker.heard()
    assert await worker.heard() == signal.SIGKILL
    await until(lambda: worker.group.stopped_for() is None)
    assert psutil.STATUS_ZOMBIE not in (state(small), state(worker.pid))
    os.kill(worker.pid, signal.SIGKILL)
    await worker.exit_code()
    assert worker.group.stopped_for() is None


@scenario
async def pages_shared_with_the_template_count_once_they_are_written(limiter):
    template = bytearray(b"x" * 80 * MB)

    def copy_when_told(say):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        say("sharing")
        signal.sigwait([signal.SIGUSR1])
        template[:: mmap.PAGESIZE] = bytes(len(template) // mmap.PAGESIZE)
        rest()

    worker = Worker(limiter, copy_when_told, memory=32 * MB)
    await worker.heard()
    assert worker.group.memory_bytes() < 16 * MB
    # Another's death shows that the limiter has been round.
    await Worker(limiter, holding(40), memory=16 * MB).exit_code()
    assert state(worker.pid) == psutil.STATUS_SLEEPING
    os.kill(worker.pid, signal.SIGUSR1)
    assert await worker.exit_code() == -signal.SIGKILL


@scenario
async def spinners_share_their_cpu_limit_and_keep_running(limiter):
    worker = Worker(limiter, lambda say: (child(lambda: (os.setsid(), spin())), spin()), cpu=0.1)
    await until(lambda: worker.group.cpu_seconds() > 0.05)
    await until(lambda: limiter.mechanisms["cpu"] == "cgroup" or state(worker.pid) == "stopped")
    pids = list(marks.living(worker.group.mark.__eq__))

    def used():
        return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)

    began, before = time.monotonic(), used()
    await until(lambda: used() - before > 0.25)
    assert (used() - before) / (time.monotonic() - began) < 0.25
    assert abs(worker.group.cpu_seconds() - used()) < 0.1


@scenario
async def a_worker_within_its_share_is_never_stopped(limiter):
    def count_continues(say):
        continued = []
        signal.signal(signal.SIGCONT, lambda *_: continued.append(1))
        while time.process_time() < 0.3:
            pass
        say(len(continued))

    assert await Worker(limiter, count_continues, cpu=1.5).heard() == 0


@scenario
async def a_process_the_agent_stopped_stays_stopped(limiter):
    def stop_a_child(say):
        os.kill(paused := child(rest), signal.SIGSTOP)
        os.waitpid(paused, os.WUNTRACED)
        say(paused)
        spin()

    worker = Worker(limiter, stop_a_child, cpu=0.2)
    paused = await worker.heard()
    await until(lambda: worker.group.cpu_seconds() > 0.25)
    assert state(paused) == psutil.STATUS_STOPPED


@scenario
async def a_fork_storm_ends_at_the_process_limit(limiter):
    def storm(say):
        for _ in range(24):
            child(rest)
        say("done")
        rest()

    control = Worker(limiter, storm, processes=32)
    await control.heard()
    worker = Worker(limiter, storm, processes=12)
    assert await worker.exit_code() in (1, -signal.SIGKILL)
    assert "its limit of 12 processes" in worker.group.stopped_for()
    assert len(list(marks.living(control.group.mark.__eq__))) == 25
    assert control.group.stopped_for() is None


@scenario
async def threads_count_as_processes(limiter):
    def threads(say):
        for _ in range(24):
            threading.Thread(target=rest).start()
        rest()

    worker = Worker(limiter, threads, processes=12)
    await worker.exit_code()
    assert "its limit of 12 processes" in worker.group.stopped_for()


@scenario
async def destroying_a_group_reaches_a_grandchild_in_its_own_session(limiter):
    def daemon(say):
        middle = child(lambda: (os.setsid(), child(lambda: (say(os.getpid()), rest()))))
        os.waitpid(middle, 0)

    worker, neighbour = Worker(limiter, daemon), Worker(limiter, daemon)
    grandchild, neighbours = await worker.heard(), await neighbour.heard()
    assert await worker.exit_code() == 0
    for _ in range(2):
        await worker.group.destroy()
    assert state(grandchild) == psutil.STATUS_ZOMBIE != state(neighbours)
    assert not any(map(os.path.exists, worker.group.join_files))
    assert worker.group.memory_bytes() == 0


async def _run(function):
    limiter = Limiter(f"test-{os.getpid()}")
    limiter.start()
    try:
        await function(limiter)
    finally:
        await limiter.close()
        assert not any(marks.living(lambda mark: mark // 1000 == os.getpid()))
    return limiter.mechanisms


def main(user, platform, *names):
    process_stats.HAS_MARKS = platform == "linux"
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    become(user)
    results = {}
    for name in names or SCENARIOS:
        try:
            results[name] = asyncio.run(_run(SCENARIOS[name]))
        except Exception:
            results[name] = traceback.format_exc()
    print(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
