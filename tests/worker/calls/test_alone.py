"""`ctx.call` in a worker that has no supervisor."""

import pytest

from apkg_tools.manifest import Manifest
from par_worker import CallError
from par_worker._calls.peers import LocalPeers
from par_worker._runtime.runtime import Runtime


async def test_a_standalone_agent_is_told_to_deploy_both(tmp_path, monkeypatch):
    monkeypatch.setattr(Runtime, "current", None)
    ctx = Runtime(Manifest(name="alone", version="1"), tmp_path, LocalPeers(None)).own_context()
    for call in (ctx.call("other", "go"), anext(ctx.stream("other", "go"))):
        with pytest.raises(CallError, match="503 no_supervisor: A standalone agent can't call"):
            await call
