"""Code that runs under plain Python or uvicorn runs in a worker, or is told what to change."""

import shutil

import pytest

from par_worker.testing import TestAgent
from tests.support.supervisor import Supervisor, wait_until, write_agent

MAIN = """
    import asyncio, os, sqlite3
    from asyncio import get_running_loop
    from fastapi import FastAPI, Request
    from fastapi.middleware.cors import CORSMiddleware

    async def load(what):
        await asyncio.sleep(0)
        return what

    loop = asyncio.get_event_loop()
    OLD_WAY = loop.run_until_complete(load("old way"))
    loop.close()
    TOOLS = asyncio.run(load("tools"))
    TASK = asyncio.create_task(load("task"))
    LOOP = get_running_loop()
    DB = sqlite3.connect(":memory:")

    async def loaded():
        same = LOOP is asyncio.get_running_loop() is asyncio.get_event_loop()
        return [OLD_WAY, TOOLS, await TASK, same, DB.execute("select 1").fetchone()[0]]

    def loop_in_a_thread(): return get_running_loop()
    def query(): return DB.execute("select 1").fetchone()
    def bad_query(): return sqlite3.connect(":memory:").execute("select ?")
    def old_loop(): return asyncio.get_event_loop()
    def read(path: str): return open(path).read()
    def variable(name: str): return os.environ[name]

    api = FastAPI(root_path="/api")
    app = CORSMiddleware(api)

    @api.get("/ping")
    def ping(): return "pong"

    @api.get("/link")
    def link(request: Request): return request.url_for("ping").path

    @api.get("/prompt")
    def prompt(): return open("prompt.txt").read()
"""
EXPORTS = ("loaded", "loop_in_a_thread", "query", "bad_query", "old_loop", "read", "variable")
MANIFEST = f"""
    name: plain
    version: 1.0.0
    app: main:app
    exports: [{", ".join(f"{{name: {name}, handler: 'main:{name}'}}" for name in EXPORTS)}]
    environment: {{HF_HOME: "${{WORKSPACE_PATH}}/hf"}}
"""
FILES = {"prompt.txt": "Be brief.", ".env": "DB_HOST=db\nDB_URL=pg://${DB_HOST:-localhost}/x\n"}
BUNDLES = ("AWS_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS")


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    for name in BUNDLES:
        (folder / f"{name}.pem").write_text(name)
    env = {name: f"{name}.pem" for name in BUNDLES}
    with Supervisor(folder, env=env) as running:
        source = write_agent(folder / "plain", MANIFEST, MAIN, FILES)
        running.deploy(shutil.make_archive(source, "zip", source))  # `apkg build` leaves .env out.
        yield running


def failure(sup, export, **given):
    reply = sup.call("plain", export, given)
    assert reply.status_code == 500
    return reply.json()["error"]["message"]


def test_a_module_may_run_a_loop_or_start_a_task_as_it_is_imported(sup):
    assert sup.result("plain", "loaded") == ["old way", "tools", "task", True, 1]
    assert failure(sup, "loop_in_a_thread").startswith("RuntimeError")


def test_a_module_may_call_asyncio_run_in_a_test_too(tmp_path):
    main = "import asyncio\nN = asyncio.run(asyncio.sleep(0, 7))\ndef n(): return N"
    manifest = "name: n\nversion: 1.0.0\nexports: [{name: n, handler: 'main:n'}]"
    with TestAgent(write_agent(tmp_path, manifest, main)) as agent:
        assert agent.sync.call("n") == 7


def test_an_app_with_its_own_root_path_is_reached_and_links_to_itself(sup):
    for root in ("/agents/plain", "/agents/plain/api"):
        assert sup.http.get(f"{root}/ping").json() == "pong"
        assert sup.http.get(f"{root}/link").json() == f"{root}/ping"
    assert "/agents/plain/openapi.json" in sup.http.get("/agents/plain/docs").text


def test_an_object_of_another_thread_is_explained(sup):
    assert "pool of threads" in failure(sup, "query")
    assert "check_same_thread=False" in failure(sup, "query")
    assert "`async def`" in failure(sup, "old_loop")
    assert "threads" not in failure(sup, "bad_query")


def test_a_relative_path_into_the_package_names_workdir(sup):
    assert "`workdir: package`" in failure(sup, "read", path="prompt.txt")
    assert "workdir" not in failure(sup, "read", path="nowhere.txt")


def test_workdir_package_is_the_cure_also_with_no_network(sup, tmp_path):
    manifest = MANIFEST.replace(
        "name: plain", "name: cured\n    workdir: package\n    network: false"
    )
    sup.deploy(write_agent(tmp_path, manifest, MAIN, FILES))
    assert sup.result("cured", "read", {"path": "prompt.txt"}) == "Be brief."
    assert sup.result("cured", "loaded")[:3] == ["old way", "tools", "task"]


def test_an_own_route_logs_the_hint(sup):
    before = sup.logs("plain").count("`workdir: package`")
    assert sup.http.get("/agents/plain/prompt").status_code == 500
    wait_until(lambda: sup.logs("plain").count("`workdir: package`") > before)


@pytest.mark.parametrize(
    "main",
    [
        "open('prompt.txt')",
        "from fastapi.staticfiles import StaticFiles\napp = StaticFiles(directory='static')",
        "from fastapi import FastAPI\napp = FastAPI(lifespan=lambda app: open('prompt.txt'))",
    ],
    ids=["import", "library", "lifespan"],
)
def test_a_failed_start_names_workdir(sup, tmp_path, main):
    manifest = "name: reads\nversion: 1.0.0\napp: main:app"
    files = {"prompt.txt": "", "static/a.css": ""}
    reply = sup.try_deploy(write_agent(tmp_path, manifest, f"{main}\napp = app", files))
    assert "`workdir: package`" in reply.json()["error"]["message"]


def test_placeholders_name_other_variables(sup):
    assert sup.result("plain", "variable", {"name": "DB_URL"}) == "pg://db/x"
    assert sup.result("plain", "variable", {"name": "HF_HOME"}) == f"{sup.workspace('plain')}/hf"


@pytest.mark.parametrize("name", BUNDLES)
def test_a_ca_bundle_is_passed_on_and_readable(sup, name):
    path = sup.result("plain", "variable", {"name": name})
    assert sup.result("plain", "read", {"path": path}) == name
