import json
import subprocess
import sys

import pytest

from par_worker.model import Usage
from tests.support.model_server import Fail, Raw, Say

HI = [{"role": "user", "content": "Hi"}]
TOOL = {"name": "read", "description": "Reads.", "parameters": {"type": "object"}}
OPEN_SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}
SCHEMA = {**OPEN_SCHEMA, "required": ["n"], "additionalProperties": False}


@pytest.fixture(params=["complete", "stream"])
async def ask(request, connect, either_env):
    model = connect(either_env)

    async def streamed(messages, **options):
        *pieces, last = [chunk async for chunk in model.stream(messages, **options)]
        assert "".join(piece.text for piece in pieces) == last.reply.text
        return last.reply

    return model.complete if request.param == "complete" else streamed


def test_importing_loads_no_http_client():
    code = "import sys, par_worker.model; print('httpx2' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


async def test_neither_sdk_is_needed(ask, server, monkeypatch):
    for name in ("openai", "anthropic"):
        monkeypatch.setitem(sys.modules, name, None)  # Importing it now raises.
    server.script("Hello")
    assert (await ask(HI)).text == "Hello"


async def test_a_stream_is_split_only_at_line_ends(connect, server):
    choice = {"delta": {"content": "a\u2028b\x85c"}, "finish_reason": "stop"}
    event = json.dumps({"choices": [choice]}, ensure_ascii=False)
    server.script(Raw(f": waiting\r\n\r\ndata:{event}\r\n\r\ndata: [DONE]\r\n\r\n", "text/plain"))
    *_, last = [chunk async for chunk in connect(server.env).stream(HI)]
    assert last.reply.text == "a\u2028b\x85c"


async def test_text_and_usage(ask, server):
    server.script(Say("Grüße, in several pieces 👋", usage=(11, 5)))
    reply = await ask(HI, temperature=0.2, max_tokens=50, stop=["END"])
    assert (reply.text, reply.finish_reason) == ("Grüße, in several pieces 👋", "stop")
    assert (reply.usage, reply.model) == (Usage(11, 5, None), "scripted")
    (sent,) = server.requests
    assert (sent.body["temperature"], sent.body["max_tokens"]) == (0.2, 50)
    assert sent.body["stop_sequences" if sent.is_anthropic else "stop"] == ["END"]
    assert sent.path == ("/v1/messages" if sent.is_anthropic else "/v1/chat/completions")


async def test_tool_calls(ask, server):
    server.script(Say("On it.", [("read", {"path": "a.py", "end": 2**53 + 1}), ("read", {})]))
    reply = await ask(HI, tools=[TOOL])
    assert reply.finish_reason == "tool_calls"
    assert [call.arguments for call in reply.tool_calls] == [{"path": "a.py", "end": 2**53 + 1}, {}]
    assert len({call.id for call in reply.tool_calls}) == 2


async def test_a_cut_off_reply_is_neither_parsed_nor_acted_on(ask, server):
    server.script(Say('{"n": 1', [("read", {"path": "a"})], cut_off=True))
    reply = await ask(HI, tools=[TOOL], schema=SCHEMA)
    assert (reply.finish_reason, reply.parsed, reply.tool_calls) == ("length", None, [])


async def test_a_schema_is_sent_natively_and_the_reply_read_tolerantly(ask, server):
    server.script("Sure!\n```json\n{'n': 3,}\n```", "I can't.")
    assert (await ask(HI, schema=SCHEMA)).parsed == {"n": 3}
    assert (await ask(HI, schema=SCHEMA)).parsed is None
    body = server.requests[0].body
    if server.requests[0].is_anthropic:
        assert body["output_config"] == {"format": {"type": "json_schema", "schema": SCHEMA}}
    else:
        expected = {"name": "reply", "schema": SCHEMA, "strict": True}
        assert body["response_format"] == {"type": "json_schema", "json_schema": expected}


async def test_a_server_without_schemas_gets_it_in_the_prompt(ask, server):
    server.script(Fail(400, "json_schema is not supported"), {"n": 3})
    assert (await ask(HI, schema=SCHEMA)).parsed == {"n": 3}
    assert not {"response_format", "output_config"} & set(server.requests[1].body)
    assert '"required":["n"]' in server.requests[1].text


async def test_an_open_schema_is_not_sent_as_strict(connect, server):
    server.script(default={"n": 1})
    await connect(server.env).complete(HI, schema=OPEN_SCHEMA)
    await connect(server.anthropic_env).complete(HI, schema=OPEN_SCHEMA)
    assert server.requests[0].body["response_format"]["json_schema"]["strict"] is False
    assert "output_config" not in server.requests[1].body


async def test_unreadable_arguments_are_flagged(connect, server):
    server.script(Say(tool_calls=[("read", '{"path": "a'), ("read", "{'path': 'b',}")]))
    broken, mended = (await connect(server.env).complete(HI, tools=[TOOL])).tool_calls
    assert broken.arguments == {} and "not a JSON object" in broken.error
    assert mended.arguments == {"path": "b"} and mended.error is None


async def test_a_tool_conversation_is_translated_for_anthropic(connect, server):
    thinking = {"type": "thinking", "thinking": "hm", "signature": "signed"}
    uses = [{"type": "tool_use", "id": name, "name": "read", "input": {"n": 1}} for name in "ab"]
    usage = {"input_tokens": 1, "cache_read_input_tokens": 9, "output_tokens": 2}
    first = {"content": [thinking, *uses], "stop_reason": "tool_use", "usage": usage}
    server.script(Raw(json.dumps(first)), "Done", "Done")
    model = connect(server.anthropic_env)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [image]}]
    reply = await model.complete(messages, tools=[TOOL])
    assert reply.usage.input_tokens == 10
    results = [{"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in reply.tool_calls]
    messages += [reply.message, *results]
    await model.complete(messages, tools=[TOOL])

    body = server.requests[1].body
    assert (body["system"], body["max_tokens"]) == ("Be brief.", 4096)
    assert body["tools"][0]["input_schema"] == TOOL["parameters"]
    question, action, outcome = body["messages"]
    source = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
    cached = {"type": "image", "source": source, "cache_control": {"type": "ephemeral"}}
    assert question == {"role": "user", "content": [cached]}
    assert action == {"role": "assistant", "content": [thinking, *uses]}
    assert [block["tool_use_id"] for block in outcome["content"]] == ["a", "b"]

    await connect(server.env).complete(messages, tools=[TOOL])
    assert set(server.requests[2].messages[2]) == {"role", "content", "tool_calls"}
    assert server.requests[2].body["tools"] == [{"type": "function", "function": TOOL}]


async def test_half_a_character_is_replaced(connect, server):
    server.script("a\ud83d")
    assert (await connect(server.env).complete(HI)).text == "a\ufffd"


async def test_missing_usage_is_estimated(connect, server):
    server.script(Raw('{"choices": [{"message": {"content": "123456789"}}]}'))
    assert (await connect(server.env).complete(HI)).usage == Usage(5, 3)


async def test_usage_adds_up_and_is_priced(connect, server):
    server.script(default=Say("x", usage=(1000, 100)))
    model = connect({**server.env, "MODEL_PRICES": "other=1/1, scripted=2.5/10"})
    assert (await model.complete(HI)).usage.cost == pytest.approx(0.0035)
    await model.complete(HI)
    assert model.usage == Usage(2000, 200, pytest.approx(0.007))


@pytest.mark.parametrize(
    ("messages", "options", "named"),
    [
        ("Hi", {}, "messages"),
        ([], {}, "messages"),
        ([{"role": "user", "content": b"Hi"}], {}, "JSON data"),
        (HI, {"tools": [{"type": "function"}]}, "tool"),
        (HI, {"schema": dict}, "schema"),
        (HI, {"max_tokens": 0}, "max_tokens"),
        (HI, {"stop": "END"}, "stop"),
    ],
)
async def test_a_mistaken_argument_is_named(connect, server, messages, options, named):
    with pytest.raises(ValueError, match=named):
        await connect(server.env).complete(messages, **options)
