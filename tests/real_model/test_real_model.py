"""A real supervisor in front of a real model, too small to write the coder's JSON."""

import pytest

from tests.support.supervisor import Supervisor, write_agent

pytestmark = [pytest.mark.model, pytest.mark.timeout(900)]

MANIFEST = """
name: asker
version: 1.0.0
model: true
exports:
  - {name: complete, handler: "main:complete"}
  - {name: stream, handler: "main:stream"}
"""
MAIN = """
from par_worker import Context

async def complete(prompt: str, ctx: Context, max_tokens: int = 24):
    messages = [{"role": "user", "content": prompt}]
    return await ctx.model.complete(messages, temperature=0, max_tokens=max_tokens)

async def stream(prompt: str, ctx: Context):
    messages = [{"role": "user", "content": prompt}]
    async for chunk in ctx.model.stream(messages, temperature=0, max_tokens=24):
        yield chunk
"""
QUESTION = {"prompt": "What is the capital of France?"}


@pytest.fixture(scope="module")
def sup(model_env, tmp_path_factory):
    folder = tmp_path_factory.mktemp("supervisor")
    with Supervisor(folder, env=model_env, bundled="python-exec,coder,chat,router") as supervisor:
        supervisor.deploy(write_agent(tmp_path_factory.mktemp("asker"), MANIFEST, MAIN))
        yield supervisor


def test_real_text_streams_and_is_counted_alike(sup):
    reply = sup.call("asker", "complete", QUESTION).json()
    *pieces, last = sup.stream("asker", "stream", QUESTION)
    assert "Paris" in reply["text"]
    assert len(pieces) > 1 and "".join(piece["text"] for piece in pieces) == reply["text"]
    assert last["reply"]["usage"] == reply["usage"]
    # The chat template's tokens show that this is the server's count, and not PAR's estimate.
    assert reply["usage"]["input_tokens"] > 25 and 0 < reply["usage"]["output_tokens"] <= 24
    total = sup.status("asker")["usage"]["total"]
    assert total["input_tokens"] == 2 * reply["usage"]["input_tokens"]


def test_the_token_limit_cuts_a_reply_off(sup):
    reply = sup.call("asker", "complete", {"prompt": "Tell a long story.", "max_tokens": 5}).json()
    assert (reply["finish_reason"], reply["usage"]["output_tokens"]) == ("length", 5)


def test_the_router_gets_an_answer_from_chat(sup):
    sup.configure("chat", {"settings.max_tokens": "24", "settings.temperature": "0"})
    routed = sup.call("router", "route", {"message": QUESTION["prompt"]}).json()
    assert routed["agent"] == "chat" and "Paris" in routed["text"]


def test_the_coder_fails_honestly_and_within_bounds(sup):
    sup.configure("coder", {"settings.max_tokens": "32"})
    request = {"goal_text": "implement_feature", "context": {"requirements": "Add two numbers."}}
    response = sup.call("coder", "generate", request)
    assert response.status_code == 422, response.text
    assert list(response.json()) == ["error"]
    error = response.json()["error"]
    assert (error["code"], error["details"]["attempts"]) == ("malformed_output", 2)
    usage = error["details"]["usage"]
    assert 0 < usage["output_tokens"] <= 2 * 32 and 0 < usage["input_tokens"] < 2 * 2000
