"""Opens python-exec in the test's own process. Its sessions are real, confined processes."""

import contextlib
import uuid
from pathlib import Path

import psutil

from par_worker.testing import TestAgent

AGENT = Path(__file__).parents[3] / "agents" / "python_exec"
# For code that obeys an interrupt, which a busy machine may be slow to let it do.
PATIENT = {"interrupt_grace_seconds": 10}
# For code that ignores it, and is killed only after this long.
QUICK = {"interrupt_grace_seconds": 0.6}
PNG = b"\x89PNG\r\n\x1a\n"


@contextlib.contextmanager
def open_agent(*, environment=None, workspace=None, memory=None, **settings):
    agent = TestAgent(AGENT, settings=settings, environment=environment, workspace=workspace)
    if memory:
        resources = agent.manifest.resources.model_copy(update={"memory": memory})
        agent.manifest = agent.manifest.model_copy(update={"resources": resources})
    with agent:
        yield agent.sync


class Session:
    def __init__(self, agent, session_id=None):
        self.agent = agent
        self.id = session_id or uuid.uuid4().hex

    def run(self, code, **fields):
        return self.call("execute", code=code, **fields)

    def value(self, code, **fields):
        answer = self.run(code, **fields)
        assert answer["success"], answer["error"]
        return answer["result"]

    def stream(self, code, **fields):
        return self.agent.stream("execute_stream", {"code": code, "session_id": self.id, **fields})

    def call(self, export, **fields):
        return self.agent.call(export, {"session_id": self.id, **fields})

    @property
    def folder(self):
        return Path(self.value("__import__('os').getcwd()"))

    @property
    def pid(self):
        return self.value("__import__('os').getpid()")


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def waiting_for(name):
    """Code that runs until the test makes the file `name` in its folder."""
    return f"import os, time\nwhile not os.path.exists({name!r}): time.sleep(0.01)\n"
