import json
import time
from email.utils import formatdate

import pytest

from par_worker import AgentError
from tests.support.model_server import Fail, Raw, Say, ScriptedModel

HI = [{"role": "user", "content": "Hi"}]


async def failure_of(awaitable):
    with pytest.raises(AgentError) as caught:
        await awaitable
    return caught.value


async def drain(chunks):
    return [chunk async for chunk in chunks]


async def test_retry_after_is_honoured(connect, server, either_env):
    server.script(Fail(429, retry_after=0.6), "ok")
    assert (await connect(either_env).complete(HI)).text == "ok"
    first, second = server.requests
    assert second.received_at - first.received_at >= 0.6


@pytest.mark.parametrize("as_date", [False, True])
async def test_a_long_retry_after_fails_now_and_binds_later_calls(start, server, as_date):
    wait = formatdate(time.time() + 3600, usegmt=True) if as_date else 3600
    server.script(Fail(429, retry_after=wait), default="too soon")
    runtime = start(server.env)
    for _ in range(2):
        error = await failure_of(runtime.own_context().model.complete(HI))
        assert error.status == 502 and "no calls in the next" in error.message
    assert len(server.requests) == 1


async def test_no_wait_outlasts_the_deadline(start, server):
    server.script(Fail(429, retry_after=50), "late")
    ctx = start(server.env).own_context()
    ctx.deadline = time.monotonic() + 40
    assert (await failure_of(ctx.model.complete(HI))).code == "model_failed"


@pytest.mark.parametrize(("status", "attempts"), [(500, 3), (529, 6), (400, 1), (404, 1)])
async def test_attempts_are_bounded_and_cost_nothing(connect, server, either_env, status, attempts):
    server.script(default=Fail(status, "the server's words", retry_after=0))
    model = connect(either_env)
    error = await failure_of(model.complete(HI))
    assert error.status == 502 and f"HTTP {status}: the server's words" in error.message
    assert (len(server.requests), model.usage.total_tokens) == (attempts, 0)


async def test_failover_crosses_formats_with_each_endpoints_model_and_key(connect, server):
    with ScriptedModel() as stopped:
        pass
    server.script(Fail(429, retry_after=3600), "from the third")
    variables = {
        "MODEL_ENDPOINTS": f"{stopped.url}, {server.url}/?v=1, {server.anthropic_url}",
        "MODEL_NAME": "one,two,three",
        "MODEL_API_KEYS": ",key-two,key-three",
    }
    reply = await connect(variables).complete(HI)
    assert (reply.text, reply.model) == ("from the third", "three")
    second, third = server.requests
    assert (second.body["model"], second.path) == ("two", "/v1/chat/completions?v=1")
    assert second.headers["authorization"] == "Bearer key-two"
    assert third.headers["x-api-key"] == "key-three" and "authorization" not in third.headers


async def test_a_server_that_is_down_is_named(connect):
    with ScriptedModel() as stopped:
        pass
    error = await failure_of(connect({**stopped.env, "MODEL_RETRIES": "0"}).complete(HI))
    assert f"{stopped.url}: could not connect" in error.message


async def test_silence_is_a_504(connect, server, either_env):
    server.script(default=Say("late", delay=30))
    error = await failure_of(connect({**either_env, "MODEL_TIMEOUT": "0.2"}).complete(HI))
    assert (error.code, error.status) == ("model_timeout", 504)


async def test_a_reply_that_breaks_before_any_text_is_asked_for_again(connect, server, either_env):
    server.script(Say("half", broken=True), "whole", Say(broken=True), "whole")
    model = connect(either_env)
    assert (await model.complete(HI)).text == "whole"
    assert (await drain(model.stream(HI)))[-1].reply.text == "whole"


async def test_a_stream_that_breaks_after_text_fails_and_is_charged(connect, server, either_env):
    server.script(Say("the first half", broken=True), "never repeated")
    model, seen = connect(either_env), []
    with pytest.raises(AgentError, match="broke off"):
        async for chunk in model.stream(HI):
            seen.append(chunk.text)
    assert "".join(seen) == "the first half"
    assert len(server.requests) == 1 and model.usage.output_tokens > 0


@pytest.mark.parametrize(
    ("body", "explanation"),
    [
        ("", "ended before the reply did"),
        ('event: error\ndata: {"error": {"message": "Overloaded"}}\n\n', "Overloaded"),
        ("event: message_start\ndata: {nonsense\n\n", "not in the"),
    ],
)
async def test_a_bad_stream_is_no_reply(connect, server, either_env, body, explanation):
    server.script(Raw(body, "text/event-stream"))
    model = connect({**either_env, "MODEL_RETRIES": "0"})
    assert explanation in (await failure_of(drain(model.stream(HI)))).message


@pytest.mark.parametrize("answer", [Raw("<html>", "text/html"), Raw("{}"), Raw("[1"), Raw("null")])
async def test_something_that_is_no_model_server(connect, server, either_env, answer):
    server.script(answer)
    assert "not in the" in (await failure_of(connect(either_env).complete(HI))).message


async def test_refused_parameters_are_adapted_and_remembered(start, server):
    def picky(request):
        for name, complaint in {
            "max_tokens": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.",
            "temperature": "Unsupported value: 'temperature' does not support 0.2",
            "stop": "Unsupported parameter: 'stop' is not supported with this model.",
        }.items():
            if name in request.body:
                return Fail(400, complaint)
        return "ok"

    server.script(default=picky)
    runtime = start(server.env)
    for _ in range(2):
        await runtime.own_context().model.complete(HI, temperature=0.2, max_tokens=9, stop=["x"])
    assert len(server.requests) == 5
    assert server.requests[-1].body["max_completion_tokens"] == 9


async def test_a_limit_above_the_models_is_lowered(connect, server, either_env):
    server.script(Fail(400, "max_tokens: 8000 > 4096, which is the maximum allowed"), "ok")
    await connect(either_env).complete(HI, max_tokens=8000)
    assert [request.max_tokens for request in server.requests] == [8000, 4000]


async def test_the_limit_is_never_dropped(connect, server, either_env):
    server.script(default=Fail(400, "unknown: max_tokens, max_completion_tokens"))
    await failure_of(connect(either_env).complete(HI, max_tokens=9))
    assert {request.max_tokens for request in server.requests} == {9}
    assert len(server.requests) <= 3


async def test_a_model_without_tools_has_its_own_code(connect, server):
    server.script(Fail(400, "gemma:2b does not support tools"))
    error = await failure_of(connect(server.env).complete(HI, tools=[{"name": "read"}]))
    assert error.code == "model_tools_unsupported"


@pytest.mark.parametrize("reason", ["abort", "error"])
async def test_a_reply_that_the_server_broke_off_is_asked_for_again(connect, server, reason):
    call = {"id": "1", "function": {"name": "delete", "arguments": '{"path": "a"'}}
    choice = {"message": {"content": "", "tool_calls": [call]}, "finish_reason": reason}
    server.script(Raw(json.dumps({"choices": [choice]})), "Whole.")
    reply = await connect(server.env).complete(HI)
    assert (reply.text, reply.tool_calls) == ("Whole.", [])
