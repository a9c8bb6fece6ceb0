import os
from contextlib import AsyncExitStack

import pytest

from apkg_tools.manifest import Budget, Manifest
from par_worker._runtime.runtime import Runtime
from tests.support.model_server import ScriptedModel


@pytest.fixture
def server():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(params=["env", "anthropic_env"])
def either_env(request, server):
    return getattr(server, request.param)


@pytest.fixture
async def start(tmp_path, monkeypatch):
    """Starts a standalone runtime with these variables; `.own_context()` is then a new call."""
    monkeypatch.setattr(Runtime, "current", None)

    def start_runtime(variables, **budget):
        for name in list(os.environ):
            if name.startswith(("MODEL_", "OPENAI_", "ANTHROPIC_")):
                monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        manifest = Manifest(name="asker", version="1.0.0", budget=Budget(**budget))
        runtime = Runtime(manifest, tmp_path, peers=None, mode="standalone")
        stack.push_async_callback(runtime.close)
        return runtime

    async with AsyncExitStack() as stack:
        yield start_runtime


@pytest.fixture
def connect(start):
    return lambda variables, **budget: start(variables, **budget).own_context().model
