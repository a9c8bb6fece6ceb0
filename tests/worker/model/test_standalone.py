"""`model: gateway` where there is no supervisor, and so no gateway."""

import pytest

from par_worker import AgentError
from par_worker.testing import TestAgent
from tests.support.gateway import write_user


async def test_an_sdk_is_sent_straight_to_the_endpoint(server, tmp_path):
    server.script(default="ok")
    variables = {**server.env, "MODEL_API_KEYS": "the-real-key"}
    async with TestAgent(write_user(tmp_path, "alone"), environment=variables) as agent:
        for own_key in (False, True):
            assert (await agent.call("post", {"own_key": own_key}))["statuses"] == [200]
        assert await agent.call("ask") == ["ok"]
    assert [it.headers["authorization"] for it in server.requests] == ["Bearer the-real-key"] * 3


async def test_a_calls_key_is_never_one_of_several_real_ones(connect, server):
    both = {"MODEL_ENDPOINTS": f"{server.url},{server.anthropic_url}", "MODEL_API_KEYS": "a,b"}
    with pytest.raises(AgentError, match="exactly one key"):
        _ = connect({**server.env, **both}).key
