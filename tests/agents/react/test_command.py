"""The whole way: the command, the supervisor, confined workers and the sandbox."""

import json

import pytest

from tests.support.mcp_server import McpServer
from tests.support.react import FIX, PYTEST, SHOP, act, finish, git_apply, write_files
from tests.support.supervisor import Supervisor, wait_until

SEARCH = act("search_knowledge", query="make goods cheaper")


@pytest.fixture(scope="module")
def supervisor(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("supervisor")
    with Supervisor(folder, env=model.env, bundled="python-exec,react") as supervisor:
        yield supervisor


def test_the_command_shows_its_steps_prints_the_diff_and_writes_the_fix(
    supervisor, model, tmp_path
):
    project = write_files(tmp_path / "project", SHOP)
    model.script(
        act("grep", pattern="discount"),
        FIX,
        act("write_file", path="shop/tax.py", content="RATE = rate\n"),
        act("run_python", code=PYTEST),
        finish("It divided by 10, not 100."),
    )
    goal = json.dumps({"goal": "Discounts are too large."})
    done = supervisor.cli("call", "react", "run_stream", goal, "--dir", str(project), "--write")
    assert done.returncode == 0, done.stderr
    assert (project / "shop/pricing.py").read_text().endswith("// 100\n")

    steps, _, outcome = done.stdout.partition("\nIt divided by 10, not 100.\n")
    assert steps.startswith("[1/30] I will grep. → grep(discount): Matching lines: 4")
    assert "new problems" in steps.splitlines()[2]
    assert "The last test run, on the final files, printed: 1 passed" in outcome
    assert len(list((supervisor.workspace("react") / "trajectories").iterdir())) == 1
    copy = write_files(tmp_path / "copy", SHOP)
    git_apply(copy, outcome[outcome.index("diff --git") :])
    for name in ("shop/pricing.py", "shop/tax.py"):
        assert (copy / name).read_bytes() == (project / name).read_bytes()


def test_a_caller_who_leaves_ends_the_python_session(supervisor, model):
    def sessions():
        return supervisor.http.get("/agents/python-exec/health").json()["sessions"]

    model.script(act("run_python", code="import time; time.sleep(600)"))
    with supervisor.http.stream("POST", "/agents/react/exports/run_stream", json={"goal": "Wait."}):
        wait_until(lambda: sessions() == 1)
    wait_until(lambda: sessions() == 0)


@pytest.mark.heavy
def test_a_confined_worker_fetches_the_embedding_model_and_reaches_mcp(model, tmp_path):
    with McpServer(tmp_path) as server:
        env = {**model.env, "MCP_SERVERS": server.url}
        flags = ["--pass-env", "HF_HUB_DOWNLOAD_TIMEOUT", "--pass-env", "HF_HUB_ETAG_TIMEOUT"]
        with Supervisor(tmp_path / "par", *flags, env=env, bundled="react") as supervisor:

            def observe(action):
                model.script(action, finish())
                reply = supervisor.call("react", "run", {"goal": "Look.", "files": SHOP})
                return reply.json()["steps"][0]["observation"]

            assert observe(act("add", a=2, b=3)) == "5"
            assert "still being downloaded" in observe(SEARCH)
            wait_until(lambda: "still" not in observe(SEARCH), timeout=120)
            assert observe(SEARCH).startswith("Searched by BM25 and embeddings.")
