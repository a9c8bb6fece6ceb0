"""Typed exports and `ctx` work whatever a project has locked, on each Python."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from websockets.sync.client import connect

from tests.support.mcp_server import McpServer
from tests.support.model_server import Fail, Say, ScriptedModel
from tests.support.projects import conda_python, lock, pyproject
from tests.support.supervisor import Supervisor, invocation, wait_until, write_agent

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(600)]


@dataclass
class Project:
    name: str
    python: str
    pins: str
    first_lines: str = ""

    @property
    def versions(self):
        return dict(pin.split("==") for pin in self.pins.split())


PROJECTS = [
    Project(
        "oldest",
        "3.11",
        """pydantic==2.0.3 protobuf==3.20.3 grpcio==1.49.1 fastapi==0.100.1 starlette==0.27.0
        httptools==0.5.0 uvloop==0.17.0 websockets==10.4 pyyaml==6.0 typing-extensions==4.7.1
        anyio==3.7.1 h11==0.14.0 idna==3.4 packaging==20.9 httpx==0.24.1 openai==1.3.9
        jinja2==3.0.3""",
    ),
    Project(
        "protobuf-4",  # With no FastAPI, and libraries that PAR's own FastAPI can't load with.
        "3.11",
        """pydantic==2.6.4 protobuf==4.25.3 grpcio==1.62.2 starlette==0.36.3 anyio==4.3.0
        httptools==0.6.1 websockets==12.0 opentelemetry-api==1.23.0 typing-extensions==4.10.0""",
    ),
    Project(
        "protobuf-5",
        "3.13",
        """pydantic==2.10.6 protobuf==5.28.3 grpcio==1.71.0 fastapi==0.115.6 starlette==0.41.3
        uvicorn==0.34.0 websockets==13.1 uvloop==0.21.0 mcp==1.9.4 openai==1.109.1 httpx==0.27.2""",
    ),
    Project(
        "year-old",
        "3.14",
        """pydantic==2.12.5 protobuf==6.33.2 grpcio==1.76.0 fastapi==0.128.0 starlette==0.50.0
        uvicorn==0.40.0 websockets==15.0.1 mcp==1.25.0 anyio==4.12.0 idna==3.11""",
    ),
    Project(
        "recent",
        "3.11",
        "uvicorn==0.55.0 nest-asyncio==1.6.0",
        first_lines="import nest_asyncio\nnest_asyncio.apply()\n",
    ),
]
OLDEST, RECENT = PROJECTS[0], PROJECTS[-1]
MODULES = {"protobuf": "google.protobuf", "grpcio": "grpc", "pyyaml": "yaml"}
MODULES |= {"opentelemetry-api": "opentelemetry.trace"}
EXPORTS = ("versions", "order", "count", "relay", "remember", "job", "ask", "tool", "nested")
FILES = {
    "ui/index.html": "<p>Hi",
    "workflow.yaml": """
    steps:
      - {id: count, when: input.word == 'count', instruction: Count., schema: {type: integer}}
      - {id: shout, set: {loud: '{{ input.word | upper }}'}}
    """,
}
PNG = {"base64": "iVBORw=="}


def write_project(folder, project, **more):
    manifest = {"name": project.name, "version": "1.0.0", "model": True, **more}
    manifest["workflow"] = "workflow.yaml"
    manifest["exports"] = [{"name": name, "handler": f"main:{name}"} for name in EXPORTS]
    code = project.first_lines + Path(__file__).with_name("agent.py").read_text()
    return write_agent(folder, json.dumps(manifest), code, FILES)


@pytest.fixture(scope="module")
def pythons():
    return {"PATH": f"{os.environ['PATH']}:{conda_python('3.13')}:{conda_python('3.14')}"}


@pytest.fixture(scope="module")
def sup(tmp_path_factory, pythons):
    folder = tmp_path_factory.mktemp("pins")
    with ScriptedModel(default="Hello there") as model, McpServer(folder) as tools:
        env = pythons | model.env | {"MCP_SERVERS": tools.url}
        with Supervisor(folder, env=env) as running:
            running.model, running.tools = model, tools
            running.deploy(write_project(folder / "peer", Project("peer", "", ""), anonymous=True))
            yield running


@pytest.fixture(scope="module")
def deploy(sup, pythons):
    def once(project):
        folder = sup.folder / project.name
        if folder.exists():
            return project.name
        more = {"app": "main:make_app", "ui": "ui"} if "fastapi" in project.versions else {}
        write_project(folder, project, calls=["peer", f"{sup.url}/agents/peer"], **more)
        (folder / ".python-version").write_text(project.python)
        about = pyproject(project.name, *project.pins.split(), python=f"=={project.python}.*")
        (folder / "pyproject.toml").write_text(about)
        lock(folder, env=pythons)
        sup.deploy(folder)
        return project.name

    return once


def each_of(projects):
    return pytest.mark.parametrize("project", projects, ids=[each.name for each in projects])


@each_of(PROJECTS)
def test_it_runs_as_locked(sup, deploy, project):
    libraries = list(project.versions)
    modules = [MODULES.get(name, name.replace("-", "_")) for name in libraries]
    found = sup.result(deploy(project), "versions", {"libraries": libraries, "modules": modules})
    assert found == project.versions | {"python": project.python}


@each_of(PROJECTS)
def test_exports_answer_over_http(sup, deploy, project):
    name = deploy(project)
    assert sup.result(name, "order", {"lines": [{"count": 2}], "Each": 3})["Total"] == 6
    refused = sup.call(name, "order", {"lines": [{}]}).json()["error"]
    assert (refused["code"], refused["details"][0]["field"]) == ("invalid_input", "lines.0.count")
    assert sup.stream(name, "count", {"to": 3}) == [0, 1, 2]
    document = sup.http.get(f"/agents/{name}/openapi.json").json()
    assert "/exports/order" in document["paths"]
    assert "count" in document["components"]["schemas"]["order.input.Line"]["properties"]


@each_of(PROJECTS)
def test_exports_answer_over_grpc_with_health_and_reflection(sup, deploy, project):
    name = deploy(project)
    with sup.grpc() as stub:
        reply = stub.Invoke(invocation(name, "order", {"lines": [{"count": 1}]}))
        assert json.loads(reply.output_json) == {"Total": 2, "png": PNG}
        items = stub.Stream(invocation(name, "count", {"to": 2}))
        assert [item.output_json for item in items] == ["0", "1"]
    (worker,) = sup.status(name)["workers"]
    with grpc.insecure_channel(f"127.0.0.1:{worker['grpc_port']}") as channel:
        check = health_pb2.HealthCheckRequest(service="par.v1.Agent")
        health = health_pb2_grpc.HealthStub(channel).Check(check)
        assert health.status == health_pb2.HealthCheckResponse.SERVING
        question = reflection_pb2.ServerReflectionRequest(file_containing_symbol="par.v1.Agent")
        reflection = reflection_pb2_grpc.ServerReflectionStub(channel)
        (answer,) = reflection.ServerReflectionInfo(iter([question]))
        assert b"InvokeRequest" in answer.file_descriptor_response.file_descriptor_proto[0]


@each_of(PROJECTS)
def test_it_calls_other_agents_here_and_by_url(sup, deploy, project):
    for agent in ("peer", f"{sup.url}/agents/peer"):
        answers = sup.result(deploy(project), "relay", {"agent": agent})
        assert answers[:2] == [{"Total": 0, "png": PNG}, [0, 1]] and 400 <= answers[2] < 500


@each_of(PROJECTS)
def test_it_keeps_state_and_serves_runs(sup, deploy, project):
    name = deploy(project)
    assert [sup.result(name, "remember") for _ in range(2)] == [["loaded", 1], ["loaded", 2]]
    started = sup.http.post("/v1/runs", json={"agent": name, "export": "job"}).json()

    def ended():
        run = sup.http.get(f"/v1/runs/{started['id']}").json()
        return run["state"] not in ("queued", "running") and run

    assert wait_until(ended)["output"] == {"png": PNG, "share": None}


@each_of(PROJECTS)
def test_it_runs_a_workflow(sup, deploy, project):
    assert sup.result(deploy(project), "run", {"word": "hi"})["result"] == {"loud": "HI"}


def test_a_workflows_schema_is_checked_though_the_project_has_no_jsonschema(sup, deploy):
    name = deploy(PROJECTS[2])
    sup.model.script({"value": "two"}, {"value": 2}, default="Hello there")
    assert sup.result(name, "run", {"word": "count"})["steps"]["count"] == 2
    assert "'two' is not of type 'integer'" in sup.model.requests[1].text


@each_of(PROJECTS)
def test_it_uses_a_model_and_tools(sup, deploy, project):
    name = deploy(project)
    assert sup.result(name, "ask") == ["Hello there"] * 2
    assert sup.result(name, "tool", {"name": "add", "arguments": {"a": 1, "b": 2}}) == [True, 3]
    failed = sup.result(name, "tool", {"name": "fail", "arguments": {}})
    assert failed == ["ToolError", "tool_failed"]


@each_of([project for project in PROJECTS if "fastapi" in project.versions])
def test_its_own_app_and_pages_are_served(sup, deploy, project):
    root = f"/agents/{deploy(project)}"
    assert sup.http.get(f"{root}/ping").json() == f"{root}/ping"
    assert sup.http.get(f"{root}/refuse").json()["error"]["code"] == "sold_out"
    assert sup.http.get(f"{root}/ui/").text == "<p>Hi"
    if project is not OLDEST:  # Its websockets is too old.
        with connect(f"{sup.url.replace('http', 'ws')}{root}/echo", proxy=None) as socket:
            socket.send("Hi")
            assert socket.recv(30) == "Hi"


def test_a_model_that_fails_is_asked_again_through_the_sdk_process(sup, deploy):
    name = deploy(OLDEST)
    sup.model.script(
        Fail(429, retry_after=0), Say("cut", broken=True), "Grüße", default="Hello there"
    )
    assert sup.result(name, "ask") == ["Grüße", "Hello there"]


def test_nest_asyncio_lets_a_handler_run_a_loop_within_the_loop(sup, deploy):
    assert sup.result(deploy(RECENT), "nested") == "nested"


def sdk_processes(sup, name):
    (worker,) = sup.status(name)["workers"]
    return [each for each in psutil.Process(worker["pid"]).children() if each.name() == "par-sdks"]


def test_the_sdks_run_in_the_worker_where_they_fit(sup, deploy):
    assert sup.result(deploy(RECENT), "tool", {"name": "whoami", "arguments": {}})[0] is True
    assert sdk_processes(sup, RECENT.name) == []


def test_the_sdk_process_is_replaced_when_it_dies_and_ends_with_its_worker(sup, deploy):
    name, whoami = deploy(OLDEST), {"name": "whoami", "arguments": {}}
    waiting = {"name": "wait", "arguments": {"seconds": 600}}
    assert sup.result(name, "tool", whoami) == [True, "first"]
    (first,) = sdk_processes(sup, name)
    before = sup.tools.calls().count("wait")
    with ThreadPoolExecutor(1) as thread:
        cut_off = thread.submit(sup.result, name, "tool", waiting | {"timeout": 600})
        wait_until(lambda: sup.tools.calls().count("wait") > before)
        first.kill()
        assert cut_off.result() == ["ToolError", "unavailable"]
    assert sup.result(name, "tool", whoami) == [True, "first"]
    # Not before the count above, since a call that timed out may reach the server late.
    assert sup.result(name, "tool", waiting | {"timeout": 0.2}) == ["ToolError", "tool_timeout"]
    (second,) = [each for each in sdk_processes(sup, name) if each != first]
    sup.act(name, "restart")
    wait_until(lambda: not second.is_running())
