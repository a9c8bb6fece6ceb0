"""Where providers stray from the plain formats, and what they want back."""

import json

import pytest

from par_worker import AgentError
from par_worker.model import Usage
from tests.support.model_server import Fail, Raw, Say
from tests.worker.model import providers
from tests.worker.model.providers import call, chat, claude, response, thinking, tool_use

HI = [{"role": "user", "content": "Hi"}]
TOOLS = [{"name": "read", "parameters": {"type": "object"}}, {"name": "delete"}]
KEEP, JUNK = {"path": "keep.txt"}, {"path": "junk.txt"}
MARK = {"type": "ephemeral"}


async def streamed(model, messages, **options):
    *pieces, last = [chunk async for chunk in model.stream(messages, **options)]
    assert "".join(piece.text for piece in pieces) == last.reply.text
    return last.reply


@pytest.fixture(params=["complete", "stream"])
def ask(request):
    return streamed if request.param == "stream" else lambda m, *a, **k: m.complete(*a, **k)


def answered(reply):
    """The conversation after the tools ran, as it comes back from a checkpoint."""
    results = [{"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in reply.tool_calls]
    return json.loads(json.dumps([*HI, reply.message, *results]))


@pytest.mark.parametrize(
    "pieces",
    [
        [call("read", KEEP, index=0, id="a"), call("NAME", JUNK, index=0, id="b")],
        [call("read", KEEP, id="a"), call("NAME", JUNK, id="b")],
        [call("read", KEEP, index=0, id=""), call("NAME", JUNK, index=0, id="")],
        [call("read", KEEP, index=0, id="a"), call("NAME", JUNK, index=1, id="a")],
        [call("read", id="a"), call(None, KEEP), call("NAME", id="b"), call(None, JUNK)],
        [
            *(call("read", index=0, id="a"), call("NAME", index=0, id="b")),
            *(call(None, KEEP, index=0, id="a"), call(None, JUNK, index=0, id="b")),
        ],
        [
            *(call("read", '{"path": ', index=0, id="a"), call("NAME", index=1, id="b")),
            *(call("read", '"keep.txt"}', index=0), call(None, JUNK, index=1, id="c")),
        ],
    ],
)
@pytest.mark.parametrize("second", ["delete", "read"])
async def test_streamed_tool_calls_are_told_apart(connect, server, pieces, second):
    pieces = json.loads(json.dumps(pieces).replace("NAME", second))
    server.script(lambda sent: chat(sent, *({"tool_calls": [piece]} for piece in pieces)))
    calls = (await streamed(connect(server.env), HI, tools=TOOLS)).tool_calls
    assert [(c.name, c.arguments) for c in calls] == [("read", KEEP), (second, JUNK)]
    assert calls[0].id and calls[1].id and calls[0].id != calls[1].id


async def test_a_chat_turn_goes_back_as_it_came(ask, connect, server):
    plain = call("read", KEEP, id="a")
    signed = {**plain, "extra_content": providers.GEMINI_SIGNATURE}
    detail = {"type": "reasoning.text", "index": 0}
    whole = {
        "content": "",
        "reasoning_content": "Let me look.",
        "reasoning_details": [{**detail, "text": "ab", "signature": "s"}],
        "tool_calls": [signed],
    }
    deltas = [
        {"reasoning_content": "Let me", "reasoning_details": [{**detail, "text": "a"}]},
        {"reasoning_content": " look.", "reasoning_details": [{**detail, "text": "b"}]},
        {"reasoning_content": None, "reasoning_details": [{**detail, "signature": "s"}]},
        {"tool_calls": [plain], "annotations": []},
        {"tool_calls": [{"extra_content": providers.GEMINI_SIGNATURE}]},
    ]
    server.script(lambda sent: chat(sent, *deltas, whole=whole), "Done", "Done", "Done")
    model = connect(server.env)
    messages = answered(await ask(model, HI, tools=TOOLS))
    await ask(model, messages, tools=TOOLS)
    assert server.requests[1].messages[1] == {"role": "assistant", **whole}
    for other in (server.anthropic_env, server.responses_env):
        await connect(other).complete(messages, tools=TOOLS)
        assert "EjQK" not in str(server.requests[-1].body)


async def test_a_field_that_a_server_refuses_is_left_out_from_then_on(connect, server):
    def strict(sent):
        refused = "reasoning_content" in sent.messages[1]
        return Fail(422, "Extra inputs are not permitted: reasoning_content") if refused else "ok"

    server.script(default=strict)
    model = connect(server.env)
    turn = {"role": "assistant", "content": "Hello", "reasoning_content": "hm", "reasoning": "hm"}
    for _ in range(2):
        await model.complete([*HI, turn, *HI])
    assert len(server.requests) == 3 and "reasoning" in server.requests[-1].messages[1]


INTERLEAVED = [
    *(thinking("one"), {"type": "text", "text": "First."}, tool_use("a", **KEEP)),
    *({"type": "redacted_thinking", "data": "x"}, thinking("two")),
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "q"}},
    {**tool_use("b"), "caller": {"type": "direct"}},
]


async def test_claudes_blocks_go_back_in_their_order(ask, connect, server):
    server.script(lambda sent: claude(sent, INTERLEAVED), default="Done")
    model = connect(server.anthropic_env)
    reply = await ask(model, HI, tools=TOOLS)
    assert [c.id for c in reply.tool_calls] == ["a", "b"]
    await ask(model, messages := answered(reply), tools=TOOLS)
    assert server.requests[1].messages[1]["content"] == INTERLEAVED

    messages[1] |= {"content": "Edited.", "thinking_blocks": []}
    await ask(model, messages, tools=TOOLS)
    edited = [{"type": "text", "text": "Edited."}, tool_use("a", **KEEP), tool_use("b")]
    assert server.requests[2].messages[1]["content"] == edited


async def test_reasoning_whose_signature_is_refused_is_left_out(connect, server):
    server.script(lambda sent: claude(sent, INTERLEAVED), providers.CLAUDE_BAD_SIGNATURE, "Done")
    model = connect(server.anthropic_env)
    messages = answered(await model.complete(HI, tools=TOOLS))
    assert (await model.complete(messages, tools=TOOLS)).text == "Done"
    assert "thinking" not in str(server.requests[2].body)

    server.script(Fail(400, "The real cause."), Fail(400, "Thinking is missing."))
    with pytest.raises(AgentError, match="The real cause"):
        await model.complete(messages, tools=TOOLS)
    assert len(server.requests) == 2 and "signed" in str(server.requests[0].body)


async def test_a_model_that_takes_tools_only_on_responses(ask, connect, server):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "gAAA"}
    used = {"type": "function_call", "id": "fc", "call_id": "a", "name": "read", "arguments": "{}"}
    first = [reasoning, used]
    server.script(providers.TOOLS_NEED_RESPONSES, lambda r: response(r, first), default="Done")
    model = connect(server.env)
    reply = await ask(model, HI, tools=TOOLS, reasoning_effort="high")
    assert [(c.id, c.name) for c in reply.tool_calls] == [("a", "read")]
    assert (await ask(model, answered(reply), tools=TOOLS)).text == "Done"
    await ask(model, HI, stop=["x"])
    paths = [sent.path.rpartition("/")[2] for sent in server.requests]
    assert paths == ["completions", "responses", "responses", "completions"]
    body = server.requests[1].body
    assert (body["reasoning"], body["store"]) == ({"effort": "high"}, False)
    assert body["tools"][0] == {"type": "function", "description": "", "strict": False, **TOOLS[0]}
    result = {"type": "function_call_output", "call_id": "a", "output": "ok"}
    assert server.requests[2].body["input"] == [*HI, *first, result]


async def test_a_server_without_responses_gives_its_first_refusal(connect, server):
    server.script(providers.TOOLS_NEED_RESPONSES, Fail(404, "Not found"))
    with pytest.raises(AgentError, match="Function tools"):
        await connect(server.env).complete(HI, tools=TOOLS)


async def test_an_endpoint_that_ends_in_responses(ask, connect, server):
    server.script(Say('{"n": 1}', usage=(11, 5)), Say("Hal", [("read", {})], cut_off=True))
    model = connect(server.responses_env)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    question = [{"role": "user", "content": [{"type": "text", "text": "Hi"}, image]}]
    reply = await ask(model, question, schema={"type": "object"}, max_tokens=50)
    assert (reply.parsed, reply.usage, reply.finish_reason) == ({"n": 1}, Usage(11, 5), "stop")
    (sent,) = server.requests
    assert (sent.path, sent.body["max_output_tokens"]) == ("/v1/responses", 50)
    assert sent.body["text"]["format"]["schema"] == {"type": "object"}
    assert [part["type"] for part in sent.messages[-1]["content"]] == ["input_text", "input_image"]
    reply = await ask(model, HI, tools=TOOLS)
    assert (reply.finish_reason, reply.tool_calls) == ("length", [])


async def test_a_failed_response_is_asked_for_again(ask, connect, server):
    error = {"code": "server_error", "message": "Sorry."}
    server.script(lambda sent: response(sent, [], "failed", error=error), "Whole")
    assert (await ask(connect(server.responses_env), HI)).text == "Whole"


@pytest.mark.parametrize(
    ("api", "field", "expected"),
    [
        ("env", "reasoning_effort", "low"),
        ("responses_env", "reasoning", {"effort": "low", "more": 1}),
        ("anthropic_env", "output_config", {"effort": "low", "more": 1}),
    ],
)
async def test_effort_and_extra_fields(connect, server, api, field, expected):
    server.script("ok", Fail(400, "This model does not support the effort parameter."), "ok")
    model = connect(getattr(server, api))
    extra = {"top_p": 0.5, "reasoning": {"more": 1}, "output_config": {"more": 1}}
    await model.complete(HI, reasoning_effort="low", extra_body=extra)
    await model.complete(HI, reasoning_effort="low")
    assert (server.requests[0].body[field], server.requests[0].body["top_p"]) == (expected, 0.5)
    assert field not in server.requests[2].body
    with pytest.raises(ValueError, match="can't set max_tokens"):
        await model.complete(HI, extra_body={"max_tokens": 10**6})


async def test_the_field_that_an_error_names_decides_over_its_words(connect, server):
    server.script(Fail(400, "No temperature is to blame.", param="stop"), "ok")
    await connect(server.env).complete(HI, temperature=0.5, stop=["x"])
    assert server.requests[1].body.keys() & {"temperature", "stop"} == {"temperature"}


def marked(sent):
    return [n for n, turn in enumerate(sent.messages) if "cache_control" in turn["content"][-1]]


async def test_a_conversation_with_claude_is_cached(connect, server):
    server.script(default=Say("Hello", usage=(1000, 0), cached=(900, 0)))
    model = connect({**server.anthropic_env, "MODEL_PRICES": "scripted=10/0"})
    messages = [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]
    for _ in range(3):
        reply = await model.complete(messages)
        messages += [reply.message, *HI]
    assert [marked(sent) for sent in server.requests] == [[], [0, 2], [2, 4]]
    assert "cache_control" not in str(messages)
    assert (reply.usage.input_tokens, reply.usage.cost) == (1000, pytest.approx(0.0019))

    server.script(Fail(400, "cache_control: Extra inputs are not permitted"), "ok")
    await model.complete(messages)
    assert marked(server.requests[1]) == []


@pytest.mark.parametrize("where", ["part", "message", "tool", "result"])
async def test_the_authors_own_cache_mark_is_the_only_one(connect, server, where):
    own = {"cache_control": {**MARK, "ttl": "1h"}}

    def at(place):
        return own if place == where else {}

    part = {"type": "text", "text": "Rules"}
    messages = [
        {"role": "system", "content": [part | at("part")], **at("message")},
        *HI,
        {"role": "assistant", "tool_calls": [call("read", {}, id="a")]},
        {"role": "tool", "tool_call_id": "a", "content": [part | at("result")]},
    ]
    server.script("ok")
    await connect(server.anthropic_env).complete(messages, tools=[TOOLS[0] | at("tool")])
    sent = json.dumps(server.requests[0].body)
    assert sent.count("cache_control") == sent.count("1h") == 1


@pytest.mark.parametrize("reason", ["schema_enforcement_failed", "pause_turn", "a_new_one"])
@pytest.mark.parametrize("api", ["env", "anthropic_env", "responses_env"])
async def test_an_unknown_ending_is_not_acted_on(ask, connect, server, api, reason):
    text, used = '{"n": 1}', call("delete", KEEP, id="a")
    item = {"type": "function_call", "call_id": "a", **used["function"]}
    steps = {
        "env": lambda r: chat(r, {"content": text, "tool_calls": [used]}, reason=reason),
        "anthropic_env": lambda r: claude(
            r, [{"type": "text", "text": text}, tool_use("a")], reason
        ),
        "responses_env": lambda r: response(
            r, [item], "incomplete", incomplete_details={"reason": reason}
        ),
    }
    server.script(steps[api], "ok")
    model = connect(getattr(server, api))
    reply = await ask(model, HI, tools=TOOLS, schema={"type": "object"})
    assert (reply.finish_reason, reply.is_whole) == (reason, False)
    assert (reply.tool_calls, reply.parsed) == ([], None)
    await model.complete([*HI, reply.message, *HI])
    assert "'a'" not in str(server.requests[1].messages)  # No call without its result.


@pytest.mark.parametrize("reason", ["STOP", "eos", "function_call"])
async def test_other_words_for_a_whole_reply(connect, server, reason):
    server.script(lambda sent: chat(sent, {"tool_calls": [call("read", id="a")]}, reason=reason))
    assert (await connect(server.env).complete(HI, tools=TOOLS)).finish_reason == "tool_calls"


async def test_reasoning_that_only_the_total_counts_is_charged(ask, connect, server):
    server.script(Say("Hi", usage=(9, 3), total=105))
    model = connect(server.env)
    assert (await ask(model, HI)).usage == model.usage == Usage(9, 96)


@pytest.mark.parametrize("shape", providers.LIMITS_TOO_LARGE)
async def test_a_limit_past_the_context_is_lowered(connect, server, shape):
    server.script(providers.LIMITS_TOO_LARGE[shape], "ok")
    await connect(server.env).complete(HI, max_tokens=8000)
    assert [sent.max_tokens for sent in server.requests] == [8000, 4000]


@pytest.mark.parametrize(
    "refusal",
    [
        Fail(400, "Zu lang.", code="context_length_exceeded"),
        Fail(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        Raw('{"error": {"code": "context_length_exceeded", "message": "Zu lang."}}'),
    ],
)
async def test_a_prompt_that_is_too_long_is_named_as_such(connect, server, refusal):
    server.script(refusal)
    with pytest.raises(AgentError) as caught:
        await connect(server.env).complete(HI)
    assert (caught.value.details, len(server.requests)) == ({"cause": "prompt_too_long"}, 1)


@pytest.mark.parametrize(
    ("prompt", "counted", "fingerprint", "is_cut"),
    [
        ("some words " * 5000, 3000, "fp_ollama", True),
        ("some words " * 5000, 4096, None, True),  # Through a proxy.
        ("some words " * 5000, 10_020, "fp_ollama", False),
        ("some words " * 5000, 30, "fp_other", False),  # It counts only what was not cached.
        ("=" * 30_000 + " " * 30_000, 900, "fp_ollama", False),
    ],
    ids=["cut", "proxied", "whole", "cached", "few tokens"],
)
async def test_a_prompt_that_ollama_cut(ask, connect, server, prompt, counted, fingerprint, is_cut):
    usage = {"prompt_tokens": counted, "completion_tokens": 1}
    server.script(lambda r: chat(r, {"content": "Hi"}, usage=usage, system_fingerprint=fingerprint))
    model = connect(server.env)
    asking = ask(model, [{"role": "user", "content": prompt}])
    if is_cut:
        with pytest.raises(AgentError, match="OLLAMA_CONTEXT_LENGTH"):
            await asking
    else:
        assert (await asking).text == "Hi"
    assert model.usage == Usage(counted, 1)
