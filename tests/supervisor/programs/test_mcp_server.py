"""`mcp_server`: a stdio MCP server as an agent."""

import json
import random
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from mcp import Client, MCPError

from apkg_tools.errors import PackageError
from apkg_tools.reader import read_manifest
from par_worker._mcp.stdio import parse_line
from tests.support import runs
from tests.support.supervisor import Supervisor, invocation, wait_until, write_agent

SERVER = Path(__file__).with_name("stdio_server.py").read_text()
SDK_SERVER = """
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("notes")

    @server.tool()
    def split(text: str) -> list[str]:
        return text.split()

    @server.resource("note://{name}")
    def note(name: str) -> str:
        return f"About {name}"

    server.run()
"""


def package(folder, name, command="[python, main.py, 2024-11-05]", extra="", code=SERVER):
    manifest = f"name: {name}\nversion: 1.0.0\nmcp_server: {command}\n{extra}"
    return write_agent(folder / name, manifest, code)


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mcp")
    with Supervisor(folder, "--max-body", "4MB") as sup:
        sup.deploy(package(folder, "box", extra="network: false"))
        yield sup
        assert "Traceback" not in sup.output()


def error(reply):
    return reply.status_code, reply.json()["error"]["code"]


def test_each_tool_is_an_export_with_its_own_schema(sup):
    exports = {each["name"]: each for each in sup.http.get("/agents/box").json()["exports"]}
    assert list(exports) == sup.status("box")["exports"] and len(exports) == 14
    add = exports["add"]
    assert (add["description"], add["input_schema"]["required"]) == ("Add two numbers.", ["a"])
    assert add["output_schema"] == {"type": "integer"}
    assert sup.result("box", "add", {"a": 1, "b": 2}) == 3
    assert error(sup.call("box", "add", {"a": "one"})) == (422, "invalid_input")
    assert error(sup.call("box", "absent")) == (404, "unknown_export")
    assert "main.py" in sup.result("box", "odd")["cwd"]
    assert "/exports/add" in sup.http.get("/agents/box/openapi.json").json()["paths"]
    with sup.grpc() as stub:
        assert stub.Invoke(invocation("box", "add", {"a": 4})).output_json == "4"
    run = sup.http.post("/v1/runs", json={"agent": "box", "export": "add", "input": {"a": 5}})
    assert runs.ended(sup, run.json()["id"])["output"] == 5


def test_a_name_that_no_export_can_have_is_mapped(sup):
    names = [name for name in sup.status("box")["exports"] if name.startswith("admin")]
    assert [sup.result("box", it)["name"] for it in names] == ["admin.tools.list", names[1]]


def test_content_and_errors_take_pars_forms(sup):
    text, image, _, resource = sup.result("box", "media")
    assert (text, image) == ("Here", {"type": "image", "mime_type": "image/png", "base64": "aGk="})
    assert resource == {"type": "resource", "uri": "note://a", "text": "A note"}
    for tool, message in (("fail", "Out of paper"), ("refuse", "Not here")):
        reply = sup.call("box", tool)
        assert (error(reply), reply.json()["error"]["message"]) == ((502, "tool_failed"), message)
    assert "does not offer sampling" in sup.result("box", "ask")
    assert "large" in sup.call("box", "big", {"size": 2_000_000}).json()["error"]["code"]
    for body in (b"[]", b"{", b'{"a": NaN}', b'{"a": "\\ud800"}'):
        assert sup.http.post("/agents/box/exports/odd", content=body).status_code in (400, 422)
    assert sup.result("box", "add", {"a": 1}) == 1
    wait_until(lambda: "no line end" in sup.logs("box"))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_its_mcp_route_passes_on_what_the_server_says(sup, mode):
    async with Client(f"{sup.url}/agents/box/mcp", mode=mode) as client:
        assert client.instructions == "Hi" and client.server_capabilities.completions is None
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools["add"].annotations.read_only_hint and "admin.tools.list" in tools
        added = await client.call_tool("add", {"a": 1, "b": 2})
        assert (added.content[0].text, added.structured_content) == ("3", {"result": 3})
        named = await client.call_tool("admin.tools.list")
        assert json.loads(named.content[0].text)["name"] == "admin.tools.list"
        media = (await client.call_tool("media")).content
        assert [block.type for block in media] == ["text", "image", "audio", "resource"]
        [big] = (await client.call_tool("big", {"size": 200_000})).content
        assert (big.type, len(big.data)) == ("image", 800_000)
        for tool, said in (("fail", "Out of paper"), ("invalid", "not a valid CallToolResult")):
            failed = await client.call_tool(tool)
            assert failed.is_error and said in failed.content[0].text

        assert [str(it.uri) for it in (await client.list_resources()).resources] == ["note://a"]
        assert (await client.read_resource("note://a")).contents[0].text == "[x]"
        with pytest.raises(MCPError, match="Not here"):
            await client.read_resource("note://absent")
        assert [it.name for it in (await client.list_prompts()).prompts] == ["greet"]
        for who in ("you", "y" * 600_000):
            [message] = (await client.get_prompt("greet", {"who": who})).messages
            assert message.content.text == f"Hello {who}"
    async with Client(f"{sup.url}/mcp", mode=mode) as client:
        assert (await client.call_tool("box__media")).content[1].type == "image"
        assert client.server_capabilities.resources is None


def test_a_caller_who_leaves_cancels_its_call_and_holds_up_no_other(sup):
    with socket.create_connection(("127.0.0.1", sup.port)) as caller, ThreadPoolExecutor(8) as pool:
        caller.sendall(b"POST /agents/box/exports/wait HTTP/1.1\r\nhost: localhost\r\n\r\n")
        wait_until(lambda: "waiting" in sup.logs("box"))
        sums = pool.map(lambda n: sup.result("box", "add", {"a": n, "b": n}), range(40))
        assert list(sums) == list(range(0, 80, 2))
    wait_until(lambda: "INFO notifications/cancelled" in sup.logs("box"))


def test_a_server_that_dies_is_restarted_and_its_last_words_are_kept(sup):
    assert error(sup.call("box", "die")) == (502, "worker_died")
    assert sup.result("box", "add", {"a": 1}) == 1
    assert "last words" in sup.status("box")["last_error"]


@pytest.mark.heavy
@pytest.mark.parametrize(("tool", "cause"), [("freeze", "hung"), ("mute", "closed its standard")])
def test_a_server_that_stops_answering_is_replaced(sup, tmp_path, tool, cause):
    sup.deploy(package(tmp_path, tool, extra="timeout: 3s"))
    assert sup.call(tool, tool).status_code in (502, 504)
    assert cause in wait_until(lambda: sup.status(tool)["last_error"], 90)
    assert sup.result(tool, "add", {"a": 1}) == 1


async def test_it_idles_and_has_replicas_and_may_have_no_handshake(sup, tmp_path):
    extra = "replicas: 2\naffinity: user"
    sup.deploy(package(tmp_path, "pair", "python main.py 2026-07-28", extra))
    pids = [sup.result("pair", "odd", {"user": n % 10})["pid"] for n in range(20)]
    assert pids[:10] == pids[10:] and len(set(pids)) == 2
    sup.configure("pair", {"idle_timeout": "0.2s", "replicas": "1"})
    sup.wait_for_state("pair", "idle")
    wait_until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids))
    async with Client(f"{sup.url}/agents/pair/mcp") as client:
        assert len((await client.list_tools()).tools) == 14
        assert sup.status("pair")["state"] == "idle"
        assert (await client.read_resource("note://a")).contents[0].text == "[x]"


def test_a_workflow_uses_its_tools_by_their_own_names(sup, tmp_path):
    steps = "steps: [{id: a, tool: admin.tools.list}, {id: b, tool: box__add, input: {a: 2}}]"
    manifest = "name: flow\nversion: 1.0.0\nworkflow: workflow.yaml\ncalls: [box]"
    sup.deploy(write_agent(tmp_path, manifest, files={"workflow.yaml": steps}))
    done = sup.result("flow", "run")["steps"]
    assert (done["a"]["name"], done["b"]) == ("admin.tools.list", 2)


@pytest.mark.parametrize(
    ("command", "extra", "said"),
    [
        ("[no-such-server]", "", ["no program 'no-such-server'"]),
        ("[python, main.py]", "", ["IndexError", "exit status 1"]),
        ("[cat]", "", ["refused `initialize`"]),
        (
            "python main.py 1",
            "schedules: [{cron: '0 0 * * *', export: ad}]",
            ["'ad'", "add, admin"],
        ),
    ],
)
def test_a_server_that_cannot_start_is_refused_and_the_old_one_serves_on(
    sup, tmp_path, command, extra, said
):
    message = sup.try_deploy(package(tmp_path, "box", command, extra)).json()["error"]["message"]
    assert all(part in message for part in said), message
    assert sup.result("box", "add", {"a": 1}) == 1


@pytest.mark.heavy
def test_a_silent_server_is_refused_with_its_last_output(tmp_path):
    with Supervisor(tmp_path, "--start-timeout", "3s") as sup:
        reply = sup.try_deploy(package(tmp_path, "web", "echo Listening on 3000; sleep 1000"))
    assert "Listening on 3000" in reply.text and "did not answer `initialize`" in reply.text


@pytest.mark.heavy
async def test_a_server_made_with_the_sdk(sup, tmp_path):
    sup.deploy(package(tmp_path, "notes", "python main.py", code=SDK_SERVER))
    assert sup.result("notes", "split", {"text": "a b"}) == ["a", "b"]
    async with Client(f"{sup.url}/agents/notes/mcp") as client:
        [template] = (await client.list_resource_templates()).resource_templates
        assert template.uri_template == "note://{name}"
        assert (await client.read_resource("note://tea")).contents[0].text == "About tea"


@pytest.mark.heavy
def test_a_published_server_that_needs_another_version_of_the_sdk(sup, tmp_path):
    extra = "dependencies: [mcp-server-time==2026.10.10, mcp==1.30.0]\nnetwork: false"
    sup.deploy(package(tmp_path, "time", "[mcp-server-time, --local-timezone, UTC]", extra, None))
    wanted = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    assert sup.result("time", "convert_time", wanted)["time_difference"] == "+9.0h"
    unknown = sup.call("time", "get_current_time", {"timezone": "Mars/Olympus"})
    assert error(unknown) == (502, "tool_failed")


def test_a_message_is_found_after_any_junk():
    rng = random.Random(17)
    pieces = [b"{", b"[", b"]", b"1", b" ", b"\xff", b"\r", b"'", b"null", b"\xef\xbb\xbf"]
    message = {"jsonrpc": "2.0", "id": 1, "result": {"text": "é"}}
    for _ in range(2000):
        junk = b"".join(rng.choices(pieces, k=rng.randrange(6)))
        assert parse_line(junk) == (junk, [])
        assert parse_line(junk + json.dumps(message).encode() + b"\r")[1] == [message]
    assert parse_line(json.dumps([message, message]).encode()) == (b"", [message, message])


@pytest.mark.parametrize(
    ("command", "extra", "said"),
    [
        ("[]", "", "mcp_server: names no program"),
        ("[a]", "command: [b]", "command: can't go with `mcp_server`"),
        ("[a]", "exports: [{name: b, handler: main:b}]", "exports: can't go with `mcp_server`"),
    ],
)
def test_a_mistake_in_the_manifest_is_named(tmp_path, command, extra, said):
    with pytest.raises(PackageError, match=said):
        read_manifest(package(tmp_path, "odd", command, extra))


@pytest.mark.heavy
def test_upgrades_lose_no_call_and_bring_the_new_tools(sup, tmp_path):
    sup.deploy(package(tmp_path, "grows"))
    with ThreadPoolExecutor(1) as pool:
        newer = package(tmp_path, "grows", code=SERVER.replace(' invalid"', ' invalid new"'))
        upgrade = pool.submit(sup.deploy, newer)
        while not upgrade.done():
            assert sup.result("grows", "add", {"a": 1}) == 1
    assert "new" in upgrade.result()["exports"] and sup.result("grows", "new")["name"] == "new"
    sup.act("grows", "rollback")
    assert error(sup.call("grows", "new")) == (404, "unknown_export")
