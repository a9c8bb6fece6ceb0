"""Agents as models, with OpenAI's own clients and LangChain's."""

import json
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

from tests.support.model_server import Say, ScriptedModel
from tests.support.supervisor import (
    BIN,
    EXAMPLES,
    Supervisor,
    clean_environment,
    package_bytes,
    wait_until,
    write_agent,
)
from tests.support.talker import write_talker
from tests.support.team import call, plan

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(400)]
COMPLETIONS = "/openai/v1/chat/completions"
PINS = Path(__file__).parents[4] / "pins.txt"
LANGCHAIN_PINS = "langchain-openai==1.8.11", "langchain-core==1.9.8", "langsmith==0.18.4"
GATED = """
import os, time
open("importing", "w").close()
while not os.path.exists("open"):
    time.sleep(0.02)
def talk({parameters}):
    return "Here"
"""
LANGCHAIN = """
import json, sys
from langchain_openai import ChatOpenAI

model = ChatOpenAI(model="talker", base_url=sys.argv[1], api_key=sys.argv[2], stream_usage=True)
first, *rest = model.stream("hi")
replies = model.invoke("hi"), sum(rest, first)
print(json.dumps([[it.content, it.usage_metadata["total_tokens"]] for it in replies]))
"""


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def sup(tmp_path_factory, model):
    folder, shipped = tmp_path_factory.mktemp("openai"), "chat,router,planner,orchestrator"
    with Supervisor(folder, env=model.env, bundled=shipped) as sup:
        sup.deploy(EXAMPLES / "hello")
        sup.deploy(write_talker(folder))
        for export in ("whole", "lasting", "deaf"):
            sup.deploy(write_talker(folder, export, export, model=True))
        yield sup
        assert "Traceback" not in sup.output()


@pytest.fixture
def client(sup):
    """In open mode, any key will do."""
    http = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{sup.url}/openai/v1", api_key="any", http_client=http) as client:
        yield client


def saying(model, text, *earlier):
    turns = [{"role": role, "content": content} for role, content in (*earlier, ("user", text))]
    return {"model": model, "messages": turns}


def answer(client, request, **more):
    reply = client.chat.completions.create(**request, **more)
    return reply.choices[0].message.content, reply.usage.total_tokens


def streamed(client, request):
    with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as it:
        reply = it.get_final_completion()
    assert (reply.choices[0].message.role, reply.choices[0].finish_reason) == ("assistant", "stop")
    return reply.choices[0].message.content, reply.usage.total_tokens


def test_the_models_are_the_chat_agents_that_the_key_may_call(sup, client):
    names = {model.id for model in client.models.list()}
    assert {"chat", "router", "orchestrator", "talker"} <= names
    assert not {"hello", "planner"} & names
    assert client.models.retrieve("talker").id == "talker"
    assert (sup.status("talker")["chat"], sup.status("hello")["chat"]) == ("talk", None)
    scoped = client.with_options(api_key=sup.create_token("scoped", ["talker"]))
    assert [model.id for model in scoped.models.list()] == ["talker"]
    with pytest.raises(openai.PermissionDeniedError):
        answer(scoped, saying("chat", "hi"))


@pytest.mark.parametrize("ask", [answer, streamed])
def test_every_kind_of_export_answers(client, ask):
    for text in ('é "\\\n\n😀', "large " * 100_000):
        assert ask(client, saying("talker", text)) == (f"You said {text}", 7)
    request = saying("whole", [{"type": "image_url", "image_url": {"url": "data:,"}}])
    limited = request | {"max_completion_tokens": 9, "temperature": 1}
    assert json.loads(ask(client, limited)[0]) == [request["messages"], 9]
    parts = [{"type": "text", "text": "two"}, {"type": "text", "text": "parts"}]
    request = saying("lasting", parts, ("system", "s"), ("user", "a"), ("assistant", "b"))
    assert json.loads(ask(client, request)[0]) == ["two\nparts", request["messages"][1:3]]


def test_what_other_apps_send_is_taken(client):
    calls = [{"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}]
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "user", "content": [{"type": "image_url", "text": None, "image_url": {}}]},
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": "42"},
        {"role": "user", "name": "Ada", "content": "hi"},
    ]
    optional = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": []}}
    more = {"max_tokens": 5, "max_completion_tokens": None, "tool_choice": optional, "top_k": 1}
    request = {"messages": messages, "extra_body": more}
    assert answer(client, request, model="talker")[0] == "You said hi"
    assert json.loads(answer(client, request, model="whole")[0]) == [messages, 5]


def test_with_include_usage_every_chunk_has_that_field(sup):
    request = saying("talker", "hi") | {"stream": True, "stream_options": {"include_usage": True}}
    *events, done = sup.http.post(COMPLETIONS, json=request).text.strip().split("\n\n")
    *earlier, last = [json.loads(event.removeprefix("data: "))["usage"] for event in events]
    assert (set(earlier), last["total_tokens"], done) == ({None}, 7, "data: [DONE]")


def test_a_chat_waits_for_a_first_start_and_a_canary_must_take_its_input(sup, client, tmp_path):
    def gated(parameters):
        manifest = (
            "{name: gated, version: 1.0.0, chat: talk, exports: [{name: talk, handler: main:talk}]}"
        )
        return write_agent(tmp_path / parameters, manifest, GATED.format(parameters=parameters))

    def canary(parameters):
        return sup.http.post("/v1/agents?canary=50", content=package_bytes(gated(parameters)))

    with ThreadPoolExecutor() as pool:
        deployed = pool.submit(sup.deploy, gated("message"))
        wait_until((sup.workspace("gated") / "importing").exists)
        answered = pool.submit(answer, client, saying("gated", "hi"))
        try:
            waiting = 'par_calls_in_flight{agent="gated"} 1'
            wait_until(lambda: answered.done() or waiting in sup.http.get("/metrics").text)
        finally:
            (sup.workspace("gated") / "open").touch()
        assert (answered.result()[0], deployed.result()["state"]) == ("Here", "running")
    for parameters in ("messages=()", "message, system"):
        assert "parameter of its `chat` export" in canary(parameters).json()["error"]["message"]
    assert canary("message, temperature=1").is_success


def test_chat_recalls_nothing_across_an_apps_users_once_it_keeps_nothing(sup, client, model):
    shared = client.with_options(api_key=sup.create_token("shared"))
    sup.configure("chat", {"settings.kept_exchanges": "0"})
    for name in ("chat", "router"):
        model.script(Say("Noted."), Say("No idea."))
        answer(shared, saying(name, "Hello! My cat is called Biscuit"))
        answer(shared, saying(name, "Hello! What is my cat called?"))
        assert "Biscuit" not in model.requests[-1].text
    sup.configure("chat", {"settings.kept_exchanges": None})


@pytest.mark.parametrize("ask", [answer, streamed])
@pytest.mark.parametrize("name", ["chat", "router"])
def test_chat_and_the_router_are_models(client, model, name, ask):
    model.script(Say("A sloop, I think.", usage=(11, 5)))
    earlier = ("system", "Be brief."), ("user", "Look there"), ("assistant", "I see it")
    request = saying(name, "What class of ship is that?", *earlier)
    assert ask(client, request) == ("A sloop, I think.", 16)
    assert all(text in model.requests[0].text for _, text in earlier)


@pytest.mark.parametrize("name", ["whole", "lasting"])
def test_usage_is_counted_for_an_export_that_reports_none(client, model, name):
    model.script(Say("Hm.", usage=(20, 2)))
    assert answer(client, saying(name, "think")) == ("Hm.", 22)


def test_the_orchestrator_is_a_model(sup, client, model):
    sup.configure("orchestrator", {"calls": "planner,hello"})
    model.script(plan(call("a", "hello.greet", {"name": "Ada"})))
    text, tokens = streamed(client, saying("orchestrator", "Greet her", ("user", "Ada is here")))
    assert "Hello, Ada!" in text
    assert tokens > 0
    assert "Ada is here" in model.requests[0].text


@pytest.mark.parametrize("ask", [answer, streamed])
@pytest.mark.parametrize(
    ("asked", "status", "code"),
    [
        (saying("absent", "hi"), 404, "model_not_found"),
        (saying("hello", "hi"), 404, "model_not_found"),
        (saying("talker", "busy"), 429, "overloaded"),
        (saying("talker", [{"type": "image_url"}]), 400, "invalid_request"),
        (saying("talker", "hi") | {"n": 2}, 400, "invalid_request"),
        ({"model": "talker", "messages": []}, 400, "invalid_request"),
        (saying("whole", "mute"), 502, "no_text"),
        (saying("deaf", "hi"), 500, "invalid_chat_export"),
        (saying("lasting", "ask"), 409, "run_unfinished"),
    ],
)
def test_errors_have_that_apis_shape(client, ask, asked, status, code):
    with pytest.raises(openai.APIStatusError) as raised:
        ask(client.with_options(max_retries=0), asked)
    assert (raised.value.status_code, raised.value.code) == (status, code)
    assert raised.value.type.endswith("_error")
    assert ("retry-after" in raised.value.response.headers) == (status == 429)


def test_failures_are_reported_and_not_sent_again(sup, client):
    with pytest.raises(openai.InternalServerError, match="It broke"):
        answer(client, saying("whole", "break"))
    assert (sup.workspace("whole") / "broken").read_text() == "x"
    with pytest.raises(openai.APIError, match="It broke"):
        streamed(client, saying("talker", "break"))
    with pytest.raises(openai.AuthenticationError) as raised:
        client.with_options(api_key="par_unknown").models.list()
    assert raised.value.code == "invalid_api_key"
    assert sup.http.post(COMPLETIONS, content="{").json()["error"]["code"] == "malformed_json"
    assert any("neither `messages`" in text for text in sup.status("deaf")["warnings"])


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", ["talker", "lasting"])
def test_a_disconnect_cancels(sup, name, stream):
    body = json.dumps(saying(name, f"hold-{stream}") | {"stream": stream})
    head = f"POST {COMPLETIONS} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", sup.port)) as connection:
        connection.sendall((head + body).encode())
        wait_until((sup.workspace(name) / f"hold-{stream}.began").exists)
    wait_until((sup.workspace(name) / f"hold-{stream}.ended").exists)


def test_revoking_the_key_ends_its_stream(sup, client):
    revoked = client.with_options(api_key=sup.create_token("revoked"))
    with revoked.chat.completions.create(**saying("talker", "hold"), stream=True) as chunks:
        assert sup.http.delete("/v1/tokens/revoked").is_success
        with pytest.raises(openai.APIError, match="revoked"):
            list(chunks)


def test_an_idle_agent_is_listed_asleep_and_woken_by_a_chat(sup, client):
    sup.configure("talker", {"idle_timeout": "1s"})
    sup.wait_for_state("talker", "idle")
    assert client.models.retrieve("talker").id == "talker"
    assert sup.status("talker")["state"] == "idle"
    assert streamed(client, saying("talker", "hi")) == ("You said hi", 7)
    sup.configure("talker", {"idle_timeout": None})


def test_in_open_mode_a_page_needs_cors_and_a_tunnel_a_public_path(sup):
    def post(path, body, **headers):
        return sup.http.post(path, json=body, headers={"authorization": "", **headers})

    page, request = {"origin": "https://a.test"}, saying("lasting", "hi")
    assert post(COMPLETIONS, request, **page).json()["error"]["code"] == "cross_site"
    sup.configure("lasting", {"cors": "https://a.test", "public": "/webhook"})
    assert post(COMPLETIONS, request, **page).is_success
    assert post("/agents/lasting/exports/deaf", {}, **page).is_success
    assert post(COMPLETIONS, saying("talker", "hi"), **page).status_code == 403
    assert post("/agents/talker/exports/deaf", {}, **page).status_code == 403
    assert post("/agents/lasting/webhook", {}, host="tunnel.test").is_success
    assert post("/agents/lasting/exports/deaf", {}, host="tunnel.test").status_code == 403


def output_of(*command, **options):
    ran = subprocess.run(command, capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def test_the_node_sdk(sup, tmp_path):
    project = shutil.copytree(Path(__file__).with_name("openai_node"), tmp_path / "client")
    output_of("npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", cwd=project)
    token = sup.create_token("node", ["talker", "absent"])
    assert json.loads(output_of("node", project / "client.mjs", f"{sup.url}/openai/v1", token)) == {
        "models": ["talker"],
        "whole": ["You said hi", 7],
        "streamed": ["You said hi", 7],
        "unknown": ["NotFoundError", "model_not_found"],
        "broken": ["APIError", "handler_error"],
    }


def test_langchains_client(sup, tmp_path):
    env = clean_environment() | {"PYTHONPATH": str(tmp_path), "LANGSMITH_TRACING": "false"}
    install = BIN / "uv", "pip", "install", "--python", sys.executable, "--target", tmp_path
    output_of(*install, "--constraint", PINS, *LANGCHAIN_PINS, env=env)
    script = sys.executable, "-S", "-c", LANGCHAIN, f"{sup.url}/openai/v1", sup.token
    printed = output_of(*script, env=env | {"NO_PROXY": "127.0.0.1"})
    assert json.loads(printed) == [["You said hi", 7]] * 2
