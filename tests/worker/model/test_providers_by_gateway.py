"""`ctx.model` adapts to a provider's refusals when the gateway stands between them."""

import pytest

from tests.support.model_server import Fail, Say, ScriptedModel
from tests.support.supervisor import Supervisor, write_agent
from tests.worker.model import providers

MANIFEST = """
name: asker
version: 1.0.0
model: gateway
exports: [{name: ask, handler: main:ask}]
"""
MAIN = """
from par_worker import Context

async def ask(ctx: Context):
    hi = [{"role": "user", "content": "Hi"}]
    reply = await ctx.model.complete(hi, tools=[{"name": "read"}], max_tokens=8000)
    return [call.name for call in reply.tool_calls]
"""


@pytest.mark.heavy
def test_refusals_are_adapted_to_through_the_gateway(tmp_path):
    with ScriptedModel() as model, Supervisor(tmp_path, env=model.env) as sup:
        sup.deploy(write_agent(tmp_path / "asker", MANIFEST, MAIN))
        refusals = providers.TOOLS_NEED_RESPONSES, providers.LIMITS_TOO_LARGE["vllm"]
        model.script(*refusals, Say(tool_calls=[("read", {})]))
        assert sup.result("asker", "ask") == ["read"]
        assert (model.requests[-1].path, model.requests[-1].max_tokens) == ("/v1/responses", 4000)

        model.script(Fail(400, "Too long.", code="context_length_exceeded"))
        assert sup.call("asker", "ask").json()["error"]["details"] == {"cause": "prompt_too_long"}
