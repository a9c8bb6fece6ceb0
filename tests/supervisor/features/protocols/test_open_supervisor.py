"""A supervisor that needs no token, behind a public name; and tests that need their own."""

import signal
import subprocess
import sys

import pytest
from a2a.types import GetTaskRequest, TaskState
from google.protobuf.json_format import MessageToDict

from par_supervisor.features.protocols.mcp.server import PAGE
from tests.supervisor.features.protocols.kit import (
    a2a_client,
    artifacts,
    mcp_client,
    new_gate,
    request,
    write_kit,
)
from tests.support.supervisor import Supervisor, wait_until, write_agent

LONG_AGENT, LONG_EXPORT = "a" * 63, "b" * 64


@pytest.fixture(scope="module")
def behind_proxy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("open")
    flags = ["--public-url", "https://agents.test/par", "--allowed-host", "inside.test"]
    flags += ["--max-concurrent-runs", 1, "--max-queued-runs", 1, "--max-run-events", "64KB"]
    with Supervisor(folder, *flags) as sup:
        sup.deploy(write_kit(folder, more="idle_timeout: 0.2s"))
        yield sup


def send(sup, *parts, **options):
    body = MessageToDict(request(*parts, **options))
    return sup.http.post("/agents/kit/a2a/message:send", json=body, headers={"a2a-version": "1.0"})


@pytest.mark.heavy
def test_starting_imports_neither_sdk():
    code = "import sys, par_supervisor.server, par_worker._server.worker; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "par_supervisor.features.protocols.feature" in loaded
    assert not {"a2a", "mcp"} & set(loaded)


def test_a_card_fetched_by_another_name_advertises_the_public_address(behind_proxy):
    path = "/agents/kit/.well-known/agent-card.json"
    card = behind_proxy.http.get(path, headers={"host": "inside.test"}).json()
    # No gRPC: its port listens on loopback, which that name doesn't reach.
    urls = {card["url"], *(interface["url"] for interface in card["supportedInterfaces"])}
    assert urls == {"https://agents.test/par/agents/kit/a2a"}


async def test_mcp_answers_to_allowed_names_only(behind_proxy):
    for host in ("inside.test", "agents.test"):
        async with mcp_client(behind_proxy, token=None, headers={"host": host}) as client:
            result = await client.call_tool("kit__whoami")
            assert result.structured_content == {"result": "anonymous"}
    for headers in ({"host": "other.test"}, {"origin": "http://other.test"}):
        for path in ("/mcp", "/agents/kit/mcp", "/agents/kit/a2a"):
            assert behind_proxy.http.post(path, json={}, headers=headers).status_code == 403


async def test_listing_wakes_no_idle_agent(behind_proxy):
    behind_proxy.wait_for_state("kit", "idle")
    assert behind_proxy.http.get("/agents/kit/.well-known/agent-card.json").json()["skills"]
    for path in ("/mcp", "/agents/kit/mcp"):
        async with mcp_client(behind_proxy, path) as client:
            assert (await client.list_tools()).tools
            assert behind_proxy.status("kit")["state"] == "idle"
    async with mcp_client(behind_proxy) as client:
        assert not (await client.call_tool("kit__add", {"a": 1, "b": 2})).is_error


async def test_many_tools_come_in_pages_and_the_longest_name_can_be_called(behind_proxy, tmp_path):
    names = [LONG_EXPORT, *(f"e__{number}" for number in range(PAGE))]
    exports = ", ".join(f"{{name: {name}, handler: 'main:one'}}" for name in names)
    manifest = f"{{name: {LONG_AGENT}, version: 1.0.0, exports: [{exports}]}}"
    behind_proxy.deploy(write_agent(tmp_path, manifest, "def one(): return 1"))
    async with mcp_client(behind_proxy) as client:
        first = await client.list_tools()
        for tool in first.tools[:2]:
            assert (await client.call_tool(tool.name)).structured_content == {"result": 1}
        second = await client.list_tools(cursor=first.next_cursor)
    assert len({tool.name for tool in first.tools}) == len(names)
    assert {tool.name.partition("__")[0] for tool in second.tools} == {"kit"}
    assert second.next_cursor is None


def test_a_stream_longer_than_a_run_keeps_is_marked_incomplete(behind_proxy):
    task = send(behind_proxy, {"size": 10_000, "count": 20}, export="bulky").json()["task"]
    (items,) = task["artifacts"]
    assert len(items["parts"]) < 20
    assert items["metadata"] == {"incomplete": True}


def test_a_full_queue_is_a_429(behind_proxy):
    gate, workspace = new_gate(), behind_proxy.workspace("kit")
    assert send(behind_proxy, gate, export="gated", wait=False).status_code == 200
    wait_until((workspace / f"{gate}.begun").exists)
    assert send(behind_proxy, "Ada", wait=False).status_code == 200
    refused = send(behind_proxy, "Ada", wait=False)
    (workspace / gate).touch()
    assert (refused.status_code, refused.json()["error"]["code"]) == (429, "overloaded")
    assert refused.headers["retry-after"]


@pytest.mark.heavy
async def test_tasks_survive_a_restart(tmp_path):
    gate = new_gate()
    with Supervisor(tmp_path) as sup:
        sup.deploy(write_kit(tmp_path))
        sup.deploy(write_kit(tmp_path, "resuming", "resume: auto"))
        async with a2a_client(sup) as kit, a2a_client(sup, "resuming") as resuming:
            done = await kit.send("Ada")
            cut_off = await kit.send(gate, export="gated", wait=False)
            resumed = await resuming.send(gate, export="gated", wait=False)
        for name in ("kit", "resuming"):
            wait_until((sup.workspace(name) / f"{gate}.begun").exists)
        sup.restart(signal.SIGKILL)
        (sup.workspace("resuming") / gate).touch()
        wait_until(lambda: sup.http.get(f"/v1/runs/{resumed.id}").json()["state"] == "succeeded")
        async with a2a_client(sup) as kit, a2a_client(sup, "resuming") as resuming:
            assert await kit.get_task(GetTaskRequest(id=done.id)) == done
            failed = await kit.get_task(GetTaskRequest(id=cut_off.id))
            assert failed.status.state == TaskState.TASK_STATE_FAILED
            assert "supervisor ended" in failed.status.message.parts[0].text
            task = await resuming.get_task(GetTaskRequest(id=resumed.id))
            assert artifacts(task) == {"items": ["before", "after"]}


@pytest.mark.heavy
@pytest.mark.timeout(600)
async def test_mcp_gives_a_python_interpreter_whose_figures_are_images(tmp_path):
    plot = "import matplotlib.pyplot as plt\nplt.plot([1, x])\nplt.show()\nx + 1"
    with Supervisor(tmp_path, bundled="python-exec") as sup:
        async with mcp_client(sup, token=None) as client:
            await client.call_tool("python-exec__execute", {"code": "x = 41"})
            result = await client.call_tool("python-exec__execute", {"code": plot})
            assert result.structured_content["result"] == 42
            assert [block.type for block in result.content] == ["text", "image"]
            assert result.content[1].data.startswith("iVBORw0KGgo")
            streamed = await client.call_tool("python-exec__execute_stream", {"code": plot})
            assert streamed.structured_content["items"][-1]["result"] == 42
            assert [block.type for block in streamed.content] == ["text", "image"]
