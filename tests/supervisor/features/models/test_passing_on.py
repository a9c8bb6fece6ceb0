"""What the gateway passes on, what it refuses, and what it counts."""

import gzip
import json
import threading
from contextlib import closing
from http.client import HTTPConnection

import anthropic
import httpx
import openai
import pytest

from tests.support.gateway import HI, counted
from tests.support.model_server import Fail, Raw, Say, ScriptedModel
from tests.support.supervisor import wait_until


def tokens(call):
    return call["usage"]["input_tokens"], call["usage"]["output_tokens"]


def test_both_sdks_work_unchanged_and_every_reply_is_counted(deploy, model):
    user = deploy()
    model.script(default="Hello there, friend")
    with openai.OpenAI(base_url=user.url, api_key=user.key) as client:
        asked = {"model": "scripted", "messages": HI}
        assert client.chat.completions.create(**asked).choices[0].message.content
        chunks = client.chat.completions.create(**asked, stream=True)
        assert "".join(it.choices[0].delta.content or "" for it in chunks) == "Hello there, friend"
        options = {"stream": True, "stream_options": {"include_usage": True}}
        assert list(client.chat.completions.create(**asked, **options))[-1].usage.total_tokens
        assert client.responses.create(model="scripted", input="Hi").output_text
        events = client.responses.create(model="scripted", input="Hi", stream=True)
        assert list(events)[-1].type == "response.completed"
        assert client.embeddings.create(model="vectors", input="Some text").data[0].embedding
        assert [each.id for each in client.models.list()] == ["scripted"]
    base_url = user.variables["ANTHROPIC_BASE_URL"]
    with anthropic.Anthropic(base_url=base_url, api_key=user.key) as client:
        asked = {"model": user.variables["MODEL_NAME"], "messages": HI, "max_tokens": 50}
        assert client.messages.create(**asked).model == "claude"
        with client.messages.stream(**asked) as stream:
            assert stream.get_final_text() == "Hello there, friend"
        assert [each.id for each in client.models.list()] == ["scripted"]
    assert user.tokens() == counted(model)
    assert [call["estimated"] for call in user.calls()] == [False] * 8
    for request in model.requests:
        keys = request.headers.get("authorization"), request.headers.get("x-api-key")
        own = (None, "real-key-for-anthropic"), ("Bearer real-key-for-openai", None)
        assert keys == own[not request.is_anthropic]


def test_a_request_and_its_reply_pass_as_they_are_without_the_clients_routing(user, model):
    reply = '{ "choices": [], "new": 1.50, "usage": {"prompt_tokens": 9} }'
    model.script(Raw(reply, headers={"set-cookie": "a=b", "x-request-id": "r1"}))
    body = b'{ "model" : "scripted", "messages": [], "unknown": "\xc3\xa9\\ud83d" }'
    headers = {"openai-project": "another", "x-litellm-model": "dear", "anthropic-beta": "new"}
    answer = user.request("POST", "/chat/completions?model=dear", headers, content=body)
    assert (answer.text, answer.headers["x-request-id"]) == (reply, "r1")
    assert "set-cookie" not in answer.headers
    (request,) = model.requests
    assert (request.path, request.headers["content-length"]) == (
        "/v1/chat/completions",
        str(len(body)),
    )
    assert set(headers) & set(request.headers) == {"anthropic-beta"}


def test_reasoning_that_only_the_total_shows_is_charged_and_cached_input_costs_less(user, model):
    model.script(Say("x", usage=(9, 3), total=105), Say("x", usage=(100, 1), cached=(80, 0)))
    user.chat()
    user.chat(stream=True)
    cached, reasoned = user.calls()[:2]
    assert tokens(reasoned) == (9, 96)
    assert cached["usage"]["cached_tokens"] == 80
    assert cached["usage"]["cost"] == pytest.approx((20 * 1000 + 80 * 100 + 2000) / 1e6)


@pytest.mark.parametrize("path", ["/chat/completions", "/responses", "/messages"])
def test_a_stream_that_breaks_off_is_charged_an_estimate(user, model, path):
    model.script(Say("word " * 60, broken=True), "never repeated")
    with pytest.raises(httpx.RemoteProtocolError):
        user.chat(path, stream=True)
    call = user.calls()[0]
    assert (call["status"], call["estimated"], tokens(call)[1]) == (502, True, 100)
    assert tokens(call)[0] > 0 and len(model.requests) == 1


def test_a_stream_that_ends_in_an_unreadable_error_is_charged(user, model):
    text = 'data: {"choices": [{"delta": {"content": "abcdef"}}]}\r\n\r\n'
    error = 'data: {"error": {"message": "half \\ud83d"}}\r\n\r\n'
    model.script(Raw(text + error, "text/event-stream"))
    assert user.chat(stream=True).text == text + error
    call = user.calls()[0]
    assert (call["status"], call["error"], tokens(call)[1]) == (502, "half ?", 2)


def test_a_server_that_refuses_to_count_a_stream_is_asked_without(user, model):
    model.script(Fail(400, "unknown field: stream_options"), "abcdef")
    assert "[DONE]" in user.chat(stream=True).text
    assert "stream_options" not in model.requests[1].body
    assert (user.calls()[0]["estimated"], tokens(user.calls()[0])[1]) == (True, 2)


def test_a_client_that_leaves_pays_for_its_prompt(deploy, model):
    user, release = deploy(), threading.Event()
    model.script(lambda request: release.wait(60) and "late")
    body, headers = '{"model": "scripted", "messages": []}', {"x-api-key": user.key}
    with closing(HTTPConnection(httpx.URL(user.url).netloc.decode())) as connection:
        connection.request("POST", "/v1/chat/completions", body, headers)
        wait_until(lambda: model.requests)
    (call,) = user.calls(at_least=1)
    release.set()
    assert (call["status"], call["estimated"]) == (499, True) and tokens(call)[0] > 0


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('{"model": "scripted", "model": "dear"}', "same key twice"),
        ('{"model": "scripted", "Model": "dear"}', "Write 'Model' as 'model'"),
        ('{"model": "scripted", "\\u017ftream": true}', "as 'stream'"),
        ('{"model": "scripted", "stream": "true"}', "true or false"),
        ('{"model": "scripted", "stream_options": {"Include_usage": false}}', "include_usage"),
        ('{"model": "scripted", "max_tokens": -1}', "whole number"),
        ('{"model": "scripted", "max_tokens": "9999"}', "whole number"),
        ('{"model": "scripted", "n": 1e999}', "whole number"),
        ('{"model": "scripted", "background": true}', "can't meter"),
        ('{"model": "scripted", "fallbacks": ["dear"]}', "which model answers"),
        ('{"model": "scripted-1,dear"}', "several models"),
        ('{"model": "scripted", "extra_body": {"model": "dear"}}', "outside extra_body"),
        ('{"model": "scripted", "extra_body": {"n": 100}}', "outside extra_body"),
        ('{"messages": []}', "must name a model"),
        ('[{"model": "scripted"}]', "JSON object"),
        ('{"model": "scripted"}'.encode("utf-16"), "UTF-8"),
        pytest.param("[" * 100_000, "must be JSON", id="deep"),
        pytest.param('{"a": [%s{}]}' % ("{}," * 1_100_000), "JSON values", id="many"),
    ],
)
def test_a_request_that_a_server_might_read_otherwise_is_refused(user, model, body, words):
    answer = user.request("POST", "/chat/completions", content=body)
    assert answer.status_code in (400, 413) and words in answer.json()["error"]["message"]
    assert model.requests == []


def test_only_what_can_be_metered_is_served(user, model):
    for path in ("/batches", "/files", "/completions", "/messages/batches", "/responses/compact"):
        assert user.chat(path).status_code == 404
    assert user.request("GET", "/responses/resp_1").status_code == 404
    assert user.request("GET", "/models/..%2Ffiles").status_code == 400
    packed = gzip.compress(b'{"model": "scripted"}')
    answer = user.request("POST", "/responses", {"content-encoding": "gzip"}, content=packed)
    assert answer.status_code == 415
    assert model.requests == []


@pytest.mark.parametrize("key", ["", "x", "real-key-for-openai", "{}.nonsense", "{}.W10"])
def test_a_wrong_key_is_refused(user, model, key):
    answer = user.chat(headers={"authorization": f"Bearer {key.format(user.key)}".strip()})
    assert (answer.status_code, answer.json()["error"]["code"]) == (401, "invalid_api_key")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("step", "status"),
    [
        (Fail(401, "Wrong key: real-key-f***"), 502),
        (Fail(403, "real-key-for-openai may not"), 403),
        (Raw("", status=307, headers={"location": "/v1/real-key"}), 502),
        (Raw('data: {"echo": "real-key-for-openai"}\n\n', "text/event-stream"), 200),
        (
            Raw('{"echo": "real-key-for-openai"}', headers={"request-id": "real-key-for-openai"}),
            200,
        ),
    ],
)
def test_a_key_that_the_server_echoes_reaches_nobody(user, model, step, status, stream):
    model.script(step)
    answer = user.chat(stream=stream)
    assert answer.status_code == status
    assert "real-key" not in f"{answer.text} {dict(answer.headers)} {user.calls()[0]}"


def test_a_providers_error_is_passed_on_and_not_retried_by_the_sdk(user, model):
    model.script(default=Fail(500, "the server's words", retry_after=0))
    with (
        openai.OpenAI(base_url=user.url, api_key=user.key) as client,
        pytest.raises(openai.InternalServerError, match="the server's words"),
    ):
        client.chat.completions.create(model="scripted", messages=HI)
    assert len(model.requests) == 3
    assert [tokens(call) for call in user.calls()[:3]] == [(0, 0)] * 3


def test_retry_after_ms_is_honoured_and_an_error_before_any_text_is_retried(user, model):
    busy = Fail(529, retry_after=3600, headers={"retry-after-ms": "400"})
    overloaded = 'event: error\ndata: {"type": "error", "error": {"message": "Overloaded"}}\n\n'
    model.script(busy, Raw(overloaded, "text/event-stream"), "at last")
    answer = user.chat("/messages", stream=True)
    assert "at last" in answer.text and "Overloaded" not in answer.text
    assert model.requests[1].received_at - model.requests[0].received_at >= 0.4


@pytest.mark.heavy
@pytest.mark.parametrize("by_sdk", [True, False])
def test_an_outage_of_three_seconds_is_outlasted(sup, user, model, by_sdk):
    def recovering(request):
        return "back" if request.received_at > model.requests[0].received_at + 3 else Fail(529)

    model.script(default=recovering)
    answer = user.chat("/messages") if by_sdk else sup.call(user.name, "ask")
    assert "back" in answer.text


def test_failover_uses_each_endpoints_own_model_and_key_and_shares_a_rest(sup, deploy, model):
    with ScriptedModel(default=Fail(429, retry_after=3600)) as first:
        config = {
            "environment.MODEL_ENDPOINTS": f"{first.url},{model.url}?secret=in-the-query",
            "environment.MODEL_NAME": "one,two",
            "environment.MODEL_API_KEYS": "key-one,key-two",
        }
        user = deploy(config=config)
        model.script(default="ok")
        assert user.chat().json()["model"] == "two"
        assert sup.result(user.name, "ask") == ["ok"]
        assert user.chat(model="another").json()["model"] == "another"
    assert [request.body["model"] for request in first.requests] == ["one", "another"]
    assert {request.headers["authorization"] for request in first.requests} == {"Bearer key-one"}
    assert {request.headers["authorization"] for request in model.requests} == {"Bearer key-two"}
    assert model.requests[0].path == "/v1/chat/completions?secret=in-the-query"
    assert "in-the-query" not in json.dumps([user.variables, user.calls()])
    assert "ends in /messages" in user.chat("/messages").json()["error"]["message"]


def test_the_operator_limits_the_models(sup, deploy, model):
    user = deploy(config={"environment.MODEL_ALLOWED": "small-*"})
    model.script(default="ok")
    assert user.chat(model="small-1").status_code == 200
    for refused in (user.chat(), user.chat(model="small-1", tools=[{"model": "dear"}])):
        assert (refused.status_code, refused.json()["error"]["code"]) == (403, "model_not_allowed")
    assert sup.call(user.name, "ask").json()["error"]["code"] == "model_not_allowed"
    assert user.request("GET", "/models").json()["data"] == []
    assert user.request("GET", "/models/scripted").status_code == 403
    assert [request.body["model"] for request in model.requests] == ["small-1"]
    assert [call["status"] for call in user.calls()] == [403, 403, 403, 200]


def test_ctx_model_adapts_and_crosses_formats_through_the_gateway(sup, user, model):
    model.script(Fail(400, "max_tokens is too large"), Fail(404), "from Anthropic", "in pieces")
    assert sup.result(user.name, "ask", {"max_tokens": 8000}) == ["from Anthropic"]
    sent = [(request.is_anthropic, request.max_tokens) for request in model.requests]
    assert sent == [(False, 8000), (False, 4000), (True, 8000)]
    assert sup.result(user.name, "ask", {"stream": True}) == "in pieces"
    model.script(default=Fail(401, "real-key-f***"))
    error = sup.call(user.name, "ask").json()["error"]
    assert error["code"] == "model_failed" and f"{model.url}: HTTP 401" in error["message"]
    assert "real-key" not in error["message"] and len(model.requests) == 2
