"""Agents that need a package, a host and a secret, against a real supervisor and a real server."""

import contextlib
import os
import pty
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.agents.builder.samples import coder_reply, finished_run, fix_reply
from tests.support.supervisor import BIN, Supervisor, write_agent

pytestmark = pytest.mark.heavy

SHIPPED = ["builder", "coder", "python-exec"]
LOGIC = """\
import os
from urllib.request import Request, urlopen

from bs4 import BeautifulSoup


def fetch(path: str) -> str:
    headers = {"Authorization": os.environ["NEWS_KEY"]}
    request = Request(f"http://HOST/{path}", headers=headers)
    with urlopen(request, timeout=60) as reply:
        return str(reply.read().decode())


def run(path: str) -> dict[str, list[str]]:
    page = BeautifulSoup(fetch(path), "html.parser")
    return {"headlines": [each.get_text() for each in page.select("h2")]}
"""
TEST = """\
import logic


def test_headlines(monkeypatch):
    monkeypatch.setattr(logic, "fetch", lambda path: "<h2>A</h2><p>b")
    assert logic.run("news") == {"headlines": ["A"]}
"""
HEADLINES = {"headlines": ["Rain & wind", "Sun"]}
FETCHER = """\
from urllib.request import urlopen


def run():
    return urlopen("http://HOST/open", timeout=60).status
"""


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        has_key = self.headers["Authorization"] == "opensesame"
        status = {"/news": 200 if has_key else 401, "/open": 200}.get(self.path, 404)
        self.send_response(503 if self.server.is_down else status)
        self.end_headers()
        self.wfile.write(b"<h1>News</h1><h2>Rain &amp; <b>wind</b></h2><h2>Sun</h2>")

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.paths, server.is_down = [], False
        server.host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def sup(tmp_path_factory, model):
    with Supervisor(tmp_path_factory.mktemp("par"), env=model.env, bundled=",".join(SHIPPED)) as it:
        yield it


def on_a_terminal(sup, answers, *arguments, cwd=None):
    """Types each answer once its prompt shows. Gives the exit status, and all that was shown."""
    ours, theirs = pty.openpty()
    command = [BIN / "par-supervisor", *arguments]
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    screen, waiting = b"", list(answers.items())
    with (
        subprocess.Popen(command, env=sup.env, cwd=cwd, start_new_session=True, **streams) as cli,
        open(ours, "r+b", buffering=0) as terminal,
        contextlib.suppress(OSError),  # Reading fails once the command has ended.
    ):
        os.close(theirs)
        while shown := terminal.read(4096):
            screen += shown
            if waiting and screen.endswith(waiting[0][0].encode() + b" "):
                terminal.write(waiting.pop(0)[1].encode() + b"\n")
    return cli.returncode, screen.decode()


def test_an_agent_that_fetches_and_parses_is_made_deployed_and_repaired(sup, model, site, tmp_path):
    spec = {
        "name": "headlines",
        "kind": "python",
        "inputs": [{"name": "path", "example": "news"}],
        "outputs": [{"name": "headlines", "type": "array"}],
        "dependencies": ["beautifulsoup4"],
        "hosts": [site.host],
        "secrets": ["NEWS_KEY"],
    }
    logic = LOGIC.replace("HOST", site.host)
    sentence = f"list the headlines of a page at {site.host}, which needs a key"
    asks = ["Dependencies: beautifulsoup4", f"Network: only {site.host}", "Secrets: NEWS_KEY"]

    model.script(spec, coder_reply(logic, TEST))
    refused = sup.cli("create", sentence, "--deploy", "-o", tmp_path / "refused", input="y\ny\n")
    assert "coder: passed" in refused.stderr, refused.stderr
    assert all(each in refused.stderr.partition("[access]")[2] for each in asks), refused.stderr
    assert (refused.returncode, "[trial]" in refused.stderr, site.paths) == (1, False, [])
    assert sup.http.get("/v1/agents/headlines").status_code == 404

    model.script(spec, coder_reply(logic, TEST))
    answers = {"Allow this? [y/N]:": "y", "\nNEWS_KEY:": "opensesame"}
    status, screen = on_a_terminal(sup, answers, "create", sentence, "--deploy", cwd=tmp_path)
    assert status == 0, screen
    assert "opensesame" not in screen
    deployed = " ".join(screen.partition("headlines 1.0.0 is running")[2].split())
    assert all(each in deployed for each in ["Requires: beautifulsoup4", *asks[1:]]), deployed
    assert sup.result("headlines", "run", {"path": "news"}) == HEADLINES
    assert "def test_headlines" in (tmp_path / "headlines/test_logic.py").read_text()

    # The fault is in main.py, but it is logic.py that raises.
    main = tmp_path / "headlines/main.py"
    sound = main.read_text()
    main.write_text(sound.replace("path=path", "path=path.upper()"))
    sup.deploy(main.parent)
    run = finished_run(sup, "headlines", "run", {"path": "news"})
    astray = fix_reply(logic.replace("timeout=60", "timeout=90"), "It is too hasty.")
    model.script(astray, fix_reply(sound) | {"file": "main.py"})
    repaired = sup.cli("repair", run["id"], "--yes", "--with-secrets", "-o", tmp_path / "fixed")
    assert repaired.returncode == 0, repaired.stderr
    assert "path=path.upper()" in model.requests[0].text
    assert "It is too hasty." in model.requests[1].text
    assert "The error is still there." in model.requests[1].text
    assert "+++ b/main.py" in repaired.stdout and "logic.py" not in repaired.stdout
    assert (tmp_path / "fixed/test_logic.py").exists()
    assert sup.result("headlines", "run", {"path": "news"}) == HEADLINES

    site.is_down = True
    run = finished_run(sup, "headlines", "run", {"path": "news"})
    model.script({"fault": "environment", "root_cause": "The site is down."})
    blamed = sup.cli("repair", run["id"], "--yes", "--with-secrets")
    assert "finds the fault in the environment" in blamed.stderr
    assert (blamed.returncode, sup.status("headlines")["version"]) == (1, "1.0.1")


def test_code_that_needs_only_a_package_is_run_and_repaired_with_it(sup, model):
    logic = (
        "from bs4 import BeautifulSoup\n\n\ndef run(html: str) -> str:\n"
        '    return str(BeautifulSoup(html, "html.parser").get_text())\n'
    )
    test = 'import logic\n\n\ndef test_it():\n    assert logic.run("<b>a</b>") == "a"\n'
    spec = {"name": "text", "kind": "python", "inputs": [{"name": "html"}]}
    stripping = fix_reply(logic.replace("get_text()", "get_text(strip=True)"))
    model.script(spec | {"dependencies": ["beautifulsoup4"]}, coder_reply(logic, test), stripping)
    examples = [{"input": {"html": "<p> Sun </p>"}, "output": "Sun"}]
    request = {"description": "strip tags", "examples": examples, "self_improve": True}
    built = sup.result("builder", "build", request)
    checks = {each["name"]: each["status"] for each in built["checks"]}
    assert (checks["kept tests"], set(checks.values())) == ("passed", {"passed"})
    assert [each["outcome"] for each in built["errors"]] == ["fixed"]


def test_a_package_that_does_not_install_is_reported_before_any_code_is_written(sup, model):
    model.script({"name": "soup", "kind": "python", "dependencies": ["beautifulsoup4<0"]})
    built = sup.result("builder", "build", {"description": "parse a page"})
    assert [(e["fault"], e["kind"]) for e in built["errors"]] == [("environment", "install_failed")]
    assert (built["artifacts"], len(model.requests)) == ([], 1)


def test_yes_does_not_approve_a_fix_that_widens_access(sup, model, site, tmp_path):
    manifest = "name: fetcher\nversion: 1\nexports: [{name: run, handler: main:run}]\nnetwork: {}\n"
    closed, widened = (manifest.replace("{}", it) for it in ("false", f'["{site.host}"]'))
    sup.deploy(write_agent(tmp_path, closed, FETCHER.replace("HOST", site.host)))
    run = finished_run(sup, "fetcher", "run", {})
    fix = fix_reply(widened) | {"file": "agent.yaml"}

    model.script(fix)
    status, screen = on_a_terminal(sup, {"Allow this? [y/N]:": "n"}, "repair", run["id"], "--yes")
    assert f'network: false becomes ["{site.host}"]' in screen
    assert (status, site.paths) == (1, [])

    # As in `yes | par-supervisor repair`. The repair goes on, and offers a fix to the code.
    model.script(fix, fix_reply("def run():\n    return 204\n"))
    piped = sup.cli("repair", run["id"], input="y\n" * 3)
    assert (piped.returncode, sup.result("fetcher", "run"), site.paths) == (0, 204, [])
    assert "--allow-access" in piped.stderr
    assert sup.status("fetcher")["permissions"]["network"] is False

    sup.deploy(tmp_path)
    sup.result("builder", "clear_history")  # Or it would repeat that fix.
    model.script(fix)
    allowed = sup.cli("repair", run["id"], "--yes", "--allow-access")
    assert "network: false becomes" in allowed.stderr
    assert (sup.result("fetcher", "run"), sup.status("fetcher")["version"]) == (200, "1.1")


def test_a_fix_never_starts_with_more_network_than_the_operator_allows(sup, model, site, tmp_path):
    manifest = "name: held\nversion: 1\nexports: [{name: run, handler: main:run}]\n"
    sup.deploy(write_agent(tmp_path, manifest, FETCHER.replace("HOST", site.host)))
    sup.configure("held", {"network": "false"})
    run = finished_run(sup, "held", "run", {})
    fetch = f'urlopen("http://{site.host}/open").status'
    at_import = fix_reply(f"STATUS = {fetch}\ndef run():\n    return STATUS\n")
    model.script(at_import, {"fault": "environment"})
    done = sup.cli("repair", run["id"], "--yes")
    assert "Trying attempt 1" in done.stderr
    assert (done.returncode, site.paths) == (1, [])
