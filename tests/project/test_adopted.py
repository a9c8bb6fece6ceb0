"""Real projects go from `apkg adopt` to a right answer, with no line of their source changed."""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.namespace import loopback_only
from tests.support.projects import lock, with_python313
from tests.support.supervisor import BIN, EXAMPLES, Supervisor, clean_environment

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(900)]

PROJECTS = Path(__file__).with_name("adopted")
# Python runs this before any program, and it never returns.
STAND_IN = """
import os
from http.server import BaseHTTPRequestHandler, HTTPServer

class Ready(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()

HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Ready).serve_forever()
"""
LANGGRAPH_CLIENT = """
import json, sys
from langgraph_sdk import get_sync_client

url, token, thread, number = sys.argv[1:]
client = get_sync_client(url=url, api_key=None, headers={"Authorization": f"Bearer {token}"})
thread = thread or client.threads.create()["thread_id"]
parts = client.runs.stream(thread, "tally", input={"numbers": [int(number)]}, stream_mode="updates")
print(json.dumps([thread, [part.data for part in parts if part.event == "updates"]]))
"""


def run(*command, **options):
    done = subprocess.run(
        command, capture_output=True, text=True, env=clean_environment(), **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy(source, tmp_path):
    ignore = shutil.ignore_patterns("agent.yaml", "__pycache__")
    return shutil.copytree(source, tmp_path / source.name, ignore=ignore)


def adopt(folder):
    def contents():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    before = contents()
    run(BIN / "apkg", "adopt", folder)
    run(BIN / "apkg", "validate", folder, "--strict")
    after = contents()
    manifest = after.pop(folder / "agent.yaml")
    assert after == before
    if (example := EXAMPLES / folder.name).exists():
        assert manifest == (example / "agent.yaml").read_bytes(), "adopt the example again"
    return folder


def deploy(supervisor, folder, *flags):
    done = supervisor.cli("deploy", folder, *flags)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    with Supervisor(tmp_path_factory.mktemp("adopted"), env=with_python313()) as sup:
        yield sup


@contextlib.contextmanager
def served_offline(folder):
    """Installs the agent with a stand-in for its program, then serves it with no network."""
    stand_in = folder.with_name("stand-in")
    stand_in.mkdir()
    (stand_in / "sitecustomize.py").write_text(STAND_IN)
    overrides = {"mounts.stand_in": stand_in, "environment.PYTHONPATH": stand_in}
    with Supervisor(folder.with_name("par")) as sup:
        deploy(sup, folder, *(f"--set={key}={value}" for key, value in overrides.items()))
        sup.act(folder.name, "stop")
        assert sup.configure(folder.name, dict.fromkeys(overrides))
        assert sup.status(folder.name)["state"] == "stopped"
    with loopback_only(), Supervisor(folder.with_name("par"), "--start-timeout", "5m") as sup:
        done = sup.cli("start", folder.name)
        assert done.returncode == 0, done.stdout + done.stderr
        yield sup


def test_a_uv_workspace_on_another_python_with_an_old_lock(sup, tmp_path):
    folder = copy(PROJECTS / "shop", tmp_path)
    lock(folder, "--exclude-newer", "2025-12-01", env=with_python313())
    deploy(sup, adopt(folder))
    quote = sup.http.post("/agents/shop/quote", json={"cents": 250, "count": 3})
    assert quote.json() == {"total": 750, "currency": "EUR"}
    assert sup.http.get("/agents/shop/openapi.json").json()["info"]["version"] == "1.2.0"
    versions = sup.http.get("/agents/shop/versions").json()
    assert versions.pop("python") == [3, 13] and versions["fastapi"].startswith("0.12")
    for name, version in versions.items():
        assert f'name = "{name}"\nversion = "{version}"' in (folder / "uv.lock").read_text()


def test_langgraph_s_own_server_answers_its_sdk(tmp_path):
    folder = copy(PROJECTS / "tally", tmp_path)
    lock(folder)
    with served_offline(adopt(folder)) as sup:
        python = next(sup.data_dir.glob("environments/*/bin/langgraph")).with_name("python")

        def add(number, thread=""):
            url = f"{sup.url}/agents/tally"
            return json.loads(run(python, "-c", LANGGRAPH_CLIENT, url, sup.token, thread, number))

        thread, updates = add("40")
        assert updates == [{"add": {"total": 40}}]
        call = {"assistant_id": "tally", "input": {"numbers": [1, 2]}}
        assert sup.result("tally", "run", call)["total"] == 3
        sup.act("tally", "stop")
        assert sup.cli("start", "tally").returncode == 0
        assert add("2", thread) == [thread, [{"add": {"total": 42}}]]


def test_an_agentcore_app(tmp_path):
    with served_offline(adopt(copy(EXAMPLES / "agentcore", tmp_path))) as sup:
        assert sup.result("agentcore", "invoke", {"prompt": "to be or not"}) == {"words": 4}
        streamed = sup.stream("agentcore", "invoke", {"prompt": "to be", "stream": True})
        assert streamed == [{"word": "to"}, {"word": "be"}]
        assert sup.http.get("/agents/agentcore/ping").json()["status"] == "Healthy"


def test_a_gradio_app_in_a_browser(tmp_path):
    folder = adopt(copy(EXAMPLES / "gradio", tmp_path))
    with served_offline(folder) as sup, sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium") or shutil.which("chromium-browser"),
            chromium_sandbox=os.geteuid() != 0,
            args=[
                "--disable-gpu",
                "--host-resolver-rules=MAP *.localhost 127.0.0.1, MAP * ~NOTFOUND",
            ],
        )
        page = browser.new_page()
        page.set_default_timeout(120_000)
        page.goto(f"http://gradio.localhost:{sup.port}/")
        page.get_by_label("Text", exact=True).fill("one two three")
        page.get_by_role("button", name="Submit").click()
        expect(page.get_by_label("Reversed")).to_have_value("three two one", timeout=120_000)
        browser.close()


def test_a_typescript_agent_with_a_lock_file(sup, tmp_path):
    folder = copy(PROJECTS / "slugs", tmp_path)
    run("npm", "install", "--package-lock-only", "--no-audit", "--no-fund", cwd=folder)
    (folder / "node_modules").mkdir(exist_ok=True)
    (folder / "node_modules/from-a-laptop").symlink_to("/nowhere")  # It can't be packed.
    deploy(sup, adopt(folder))
    assert sup.result("slugs", "slug", {"title": "Hello, World!"}) == {"slug": "hello-world"}


def test_mcp_server_time(sup, tmp_path):
    deploy(sup, adopt(copy(EXAMPLES / "mcp-time", tmp_path)))
    call = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    assert "T21:00:00+09:00" in sup.result("mcp-time", "convert_time", call)["target"]["datetime"]


def test_a_flask_app(sup, tmp_path):
    deploy(sup, adopt(copy(PROJECTS / "notes", tmp_path)))
    assert sup.result("notes", "shout", {"text": "hi"}) == {"text": "HI"}
