import contextlib
import json
import subprocess

import httpx
import pytest

from tests.supervisor.features.protocols.foreign_agent import foreign_agent
from tests.supervisor.features.protocols.kit import new_gate
from tests.support.supervisor import BIN, PortBlock, clean_environment, wait_until, write_agent

pytestmark = pytest.mark.heavy

CALLER = """
from par_worker import CallError, Context

async def relay(url: str, export: str, input, stream: bool, timeout: float | None, ctx: Context):
    try:
        if stream:
            return [item async for item in ctx.stream(url, export, input, timeout=timeout)]
        return await ctx.call(url, export, input, timeout=timeout)
    except CallError as error:
        return {"failed": [error.status, error.code, error.message, error.details]}

async def first(url: str, gate: str, ctx: Context):
    async for item in ctx.stream(url, "gated", gate):
        return item

async def cycle(url: str, ctx: Context):
    return await ctx.call(url, "cycle", {"url": url})
"""


@pytest.fixture(scope="module")
def foreign(sup):
    with foreign_agent(elsewhere=f"{sup.url}/agents/public/a2a") as url:
        yield url


@pytest.fixture(scope="module")
def relay(sup, foreign, tmp_path_factory):
    """Calls a URL from inside an agent. A name stands for this supervisor's agent, by its URL."""
    token = sup.create_token("remote", ["kit", "caller"])
    own = {name: f"{sup.url}/agents/{name}" for name in ("kit", "caller", "word-count")}
    others = [foreign + path for path in ("/", "/old", "/away", "/moved", "/junk", "/huge")]
    manifest = {
        "name": "caller",
        "version": "1.0.0",
        "calls": ["*", *own.values(), *others],
        "environment": {"A2A_TOKENS": f"{own['kit']}={token}, {own['caller']}={token}"},
        "exports": [
            {"name": name, "handler": f"main:{name}"} for name in ("relay", "first", "cycle")
        ],
    }
    sup.deploy(write_agent(tmp_path_factory.mktemp("caller"), json.dumps(manifest), CALLER))

    def call(url, export="", input=None, *, stream=False, timeout=None):
        url = url if "://" in url else f"{sup.url}/agents/{url}"
        wanted = {"url": url, "export": export, "input": input}
        return sup.result("caller", "relay", wanted | {"stream": stream, "timeout": timeout})

    return call


def test_values_come_back_as_they_were_sent(relay):
    assert relay("kit", "", "Ada") == "Hello, Ada!"
    for value in ({"n": 3, "x": [1.5, None, True]}, 2**53 + 1, None, "", []):
        assert repr(relay("kit", "echo", {"value": value})) == repr(value)
    assert relay("kit", "spell", {"word": "abb"}, stream=True) == ["a", "b", "b"]
    assert relay("kit", "add", {"a": 1, "b": 2}, stream=True) == [3]


def test_a_remote_error_keeps_its_code(relay):
    assert relay("kit", "fail")["failed"] == [409, "sold_out", "None are left.", {"left": 0}]
    assert relay("kit", "secret")["failed"][:2] == [422, "invalid_input"]


def test_a_timeout_cancels_the_remote_task(sup, relay):
    gate = new_gate()
    relay("kit", "", "Ada")  # So that the time below is not spent on imports.
    assert relay("kit", "gated", {"gate": gate}, timeout=4)["failed"][:2] == [504, "timeout"]
    wait_until((sup.workspace("kit") / f"{gate}.cancelled").exists)


def test_leaving_a_stream_cancels_the_remote_task(sup, relay):
    wanted = {"url": f"{sup.url}/agents/kit", "gate": new_gate()}
    assert sup.result("caller", "first", wanted) == "before"
    wait_until((sup.workspace("kit") / f"{wanted['gate']}.cancelled").exists)


def test_a_standalone_agent_calls_urls_too(sup, tmp_path):
    url = f"{sup.url}/agents/public"
    exports = [{"name": "first", "handler": "main:first"}]
    manifest = {"name": "alone", "version": "1.0.0", "calls": [url], "exports": exports}
    write_agent(tmp_path, json.dumps(manifest), CALLER)

    def answer():
        with contextlib.suppress(httpx.ConnectError):
            address = f"http://127.0.0.1:{ports.first}/exports/first"
            return httpx.post(address, json={"url": url, "gate": "g"}, timeout=60, trust_env=False)

    with contextlib.closing(PortBlock()) as ports:
        command = [BIN / "par-worker", "serve", tmp_path, "--port", str(ports.first)]
        with subprocess.Popen(command, cwd=tmp_path, env=clean_environment()) as worker:
            try:
                assert wait_until(answer, 60).json() == "before"
            finally:
                worker.terminate()


def test_only_listed_urls_are_called_and_each_gets_only_its_own_token(relay):
    assert relay("public", "", "Ada")["failed"][:2] == [403, "call_not_allowed"]
    assert relay("word-count", "", "a")["failed"][:2] == [401, "remote_refused"]


def test_a_cycle_through_urls_ends_at_the_depth_limit(sup, relay):
    reply = sup.call("caller", "cycle", {"url": f"{sup.url}/agents/caller"})
    assert reply.json()["error"]["details"]["code"] == "call_depth_exceeded"


@pytest.mark.parametrize("path", ["", "/old"])
def test_an_agent_of_another_make(relay, foreign, path):
    assert relay(foreign + path, "", "hi") == "hello"
    assert relay(foreign + path, "", "so") == "so!"
    assert relay(foreign + path, "", "so", stream=True) == ["so", "!"]
    asked = relay(foreign + path, "", "ask")["failed"]
    assert asked[:3] == [502, "remote_input_required", "Which city?"]
    raw, linked = relay(foreign + path, "", "files")
    assert (raw["filename"], raw["base64"], linked["url"]) == ("a.txt", "eA==", "file:///b")


@pytest.mark.parametrize(
    ("path", "code", "words"),
    [
        ("/away", "remote_failed", "It points to"),
        ("/moved", "remote_failed", "307"),
        ("/junk", "remote_failed", "parse JSON"),
        ("/huge", "too_large", "--max-body"),
    ],
)
def test_a_card_that_cannot_be_used_fails_the_call(relay, foreign, path, code, words):
    status, found, message, _ = relay(foreign + path, "", "hi")["failed"]
    assert (status, found) == (502, code)
    assert words in message
