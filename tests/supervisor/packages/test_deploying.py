"""Packages of every origin, deployed and called."""

import io
import json
import shutil
import subprocess
import tarfile

import grpc
import pytest

from tests.support.supervisor import BIN, EXAMPLES, Supervisor, invocation, wait_until, write_agent

SELF_SERVING = """
    import asyncio, os, signal
    import grpc, uvicorn
    from fastapi import FastAPI, HTTPException, WebSocket

    app = FastAPI()

    @app.get("/health")
    def health():
        return {"status": "mine", "port": int(os.environ["PAR_HTTP_PORT"])}

    @app.post("/api/add")
    def add(numbers: dict[str, int]):
        if not numbers:
            raise HTTPException(400, "nothing to add")
        return {"sum": sum(numbers.values())}

    @app.post("/private/")
    def private():
        return "for agents only"

    @app.post("/quit")
    def quit():
        os._exit(7)

    @app.websocket("/socket")
    async def socket(socket: WebSocket):
        await socket.accept()
        await socket.send_text("hello")

    async def reverse(request, context):
        return request[::-1]

    async def main():
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, print)
        server = grpc.aio.server()
        methods = {"Reverse": grpc.unary_unary_rpc_method_handler(reverse)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("old.Text", methods)])
        server.add_insecure_port("127.0.0.1:" + os.environ["PAR_GRPC_PORT"])
        await server.start()
        await uvicorn.Server(uvicorn.Config(app, port=int(os.environ["PAR_HTTP_PORT"]))).serve()

    def returns_app():
        return app
"""
SELF_SERVING_MANIFEST = """
    name: {name}
    version: 1.0.0
    entrypoint: main:{function}
    exports:
      - {{name: add, handler: http, path: /api/add}}
      - {{name: check, handler: http, path: /health}}
"""


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    with Supervisor(tmp_path_factory.mktemp("deploying"), "--max-package", "1MB") as supervisor:
        yield supervisor


def one_export(folder, name, handler, files):
    manifest = f"{{name: {name}, version: 1.0.0, exports: [{{name: go, handler: '{handler}'}}]}}"
    return write_agent(folder, manifest, files=files)


def test_a_tar_of_a_self_serving_entrypoint(sup, tmp_path):
    from websockets.sync.client import connect

    manifest = SELF_SERVING_MANIFEST.format(name="legacy", function="main")
    manifest += "      - {name: text, handler: grpc, service: old.Text}"
    write_agent(tmp_path / "legacy", manifest, SELF_SERVING)
    subprocess.run(["tar", "-czf", "legacy.apkg", "legacy"], cwd=tmp_path, check=True)
    status = sup.deploy(tmp_path / "legacy.apkg")
    assert not any("no token" in warning for warning in status["warnings"])
    assert sup.result("legacy", "add", {"a": 1, "b": 2}) == {"sum": 3}
    assert sup.call("legacy", "add").status_code == 400
    assert sup.result("legacy", "check")["port"] != status["workers"][0]["http_port"]
    assert sup.http.get("/agents/legacy/health").json()["status"] == "mine"
    with sup.grpc() as stub:
        assert json.loads(stub.Invoke(invocation("legacy", "add", {"a": 5})).output_json) == {
            "sum": 5
        }
    with grpc.insecure_channel(sup.grpc_target) as channel:
        reverse = channel.unary_unary("/old.Text/Reverse")
        assert reverse(b"abc", metadata=[("par-agent", "legacy")], timeout=30) == b"cba"
    with connect(f"ws://127.0.0.1:{sup.port}/agents/legacy/socket") as link:
        assert link.recv(30) == "hello"
    assert sup.http.post("/agents/legacy/quit").status_code == 502
    wait_until(lambda: sup.status("legacy")["restarts"] == 1)
    assert "exited with code 7" in sup.status("legacy")["last_error"]
    assert sup.result("legacy", "add", {"a": 1}) == {"sum": 1}


def test_an_entrypoint_that_returns_an_app(sup, tmp_path):
    manifest = SELF_SERVING_MANIFEST.format(name="returned", function="returns_app")
    manifest += "      - {name: private, handler: http, path: /private/, internal: true}"
    sup.deploy(write_agent(tmp_path, manifest, SELF_SERVING))
    assert sup.result("returned", "add", {"a": 4}) == {"sum": 4}
    for path in ("/private/", "/private", "//private/", "/x/%2e%2e/private/"):
        assert sup.http.post(f"/agents/returned{path}").status_code == 403, path


def test_a_zip_with_a_plain_entrypoint(sup, tmp_path):
    manifest = "name: zipped\nmetadata: {version: 2.0.0}\nentrypoint: main:handle\n"
    write_agent(tmp_path / "source", manifest, "def handle(body):\n    return {'got': body}\n")
    assert (
        sup.deploy(shutil.make_archive(tmp_path / "zipped", "zip", tmp_path / "source"))["version"]
        == "2.0.0"
    )
    assert sup.result("zipped", "invoke", {"a": 1}) == {"got": {"a": 1}}
    assert sup.http.post("/agents/zipped/invoke", json=[1]).json() == {"got": [1]}


@pytest.mark.heavy
def test_a_package_made_by_pixell(sup, tmp_path):
    def run(*command):
        subprocess.run(command, cwd=tmp_path, check=True, env=sup.env | {"HOME": str(tmp_path)})

    run(BIN / "uv", "venv", "--quiet", "--python", BIN / "python", "tool")
    run(BIN / "uv", "pip", "install", "--quiet", "--python", "tool", "pixell-sdk==0.5.4")
    run("tool/bin/pixell", "init", "sample")
    shutil.copy(tmp_path / "sample/.env.example", tmp_path / "sample/.env")
    run("tool/bin/pixell", "build", "-p", "sample", "-o", "out")
    status = sup.deploy(next(tmp_path.glob("out/*.apkg")))
    assert any("a2a" in warning for warning in status["warnings"])
    assert sup.result("sample", "invoke", {"a": 1})["received"] == {"a": 1}
    assert sup.http.get("/agents/sample/api/hello").json() == {"message": "Hello from REST"}
    assert "Pixell" in sup.http.get("/agents/sample/ui/").text


def test_changed_code_under_the_same_version_runs(sup, tmp_path):
    replies = []
    for answer in (1, 2):
        replies.append(
            sup.try_deploy(
                one_export(tmp_path, "same", "main:go", {"main.py": f"def go(): return {answer}"})
            )
        )
        assert sup.result("same", "go") == answer
    assert [reply.status_code for reply in replies] == [201, 200]
    assert replies[0].json()["digest"] != replies[1].json()["digest"]


def test_an_agents_own_modules_are_the_ones_imported(sup, tmp_path):
    files = {
        "email.py": """
            import agents.helper, library, main, src.library, supervisor
            def go():
                return [m.MINE for m in (agents.helper, library, main, src.library, supervisor)]
        """,
        **dict.fromkeys(
            ("agents/helper.py", "src/library.py", "main.py", "supervisor.py"), "MINE = 1"
        ),
    }
    sup.deploy(one_export(tmp_path, "modules", "email:go", files))
    assert sup.result("modules", "go") == [1] * 5


def test_the_workspace_outlives_restarts_versions_and_removal(sup, tmp_path):
    main = (
        "def go(ctx):\n    ctx.state['n'] = ctx.state.get('n', 0) + 1\n    return ctx.state['n']\n"
    )
    counts = []
    for change in (
        lambda: sup.deploy(one_export(tmp_path, "keeper", "main:go", {"main.py": main})),
        lambda: sup.act("keeper", "restart"),
        lambda: sup.deploy(one_export(tmp_path, "keeper", "main:go", {"main.py": main + "# v2"})),
        sup.restart,
        lambda: (sup.cli("remove", "keeper"), sup.deploy(tmp_path)),
        lambda: (sup.cli("remove", "keeper", "--purge"), sup.deploy(tmp_path)),
    ):
        change()
        counts.append(sup.result("keeper", "go"))
    assert counts == [1, 2, 3, 4, 5, 1]


def _tar(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


MANIFEST = (EXAMPLES / "hello/agent.yaml").read_bytes()


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        pytest.param(b"", 422, "empty", id="empty"),
        pytest.param(b"just text", 422, "tar", id="text"),
        pytest.param(_tar({"agent.yaml": MANIFEST, "../x": b"x"}), 422, "../x", id="escape"),
        pytest.param(_tar({"agent.yaml": MANIFEST})[:-20], 422, "cut", id="cut off"),
        pytest.param(
            _tar({"agent.yaml": b"name: a\nname: b\n"}), 422, "agent.yaml:2", id="key twice"
        ),
        pytest.param(bytes(2 * 2**20), 413, "1MB", id="too large"),
    ],
)
def test_a_bad_package_is_refused_and_leaves_nothing(sup, body, status, words):
    def files():
        return {*sup.data_dir.glob("packages/*"), *sup.data_dir.glob("tmp/" + "?" * 16)}

    before = files()
    reply = sup.http.post("/v1/agents", content=body)
    message = reply.json()["error"]["message"]
    assert reply.status_code == status and words in message and str(sup.data_dir) not in message
    wait_until(lambda: files() <= before)
    assert sup.http.get("/v1/agents/hello").status_code == 404
