"""Fifty reloads of an installed PAR, among them one to a changed wheel and two to broken ones."""

import contextlib
import signal
import sqlite3
import subprocess
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distributions

import psutil
import pytest

from par_supervisor.core.data_folder import DataFolder
from par_supervisor.store.migrations import MIGRATIONS
from par_supervisor.system.limits.discovery import usable_hierarchies
from tests.supervisor.reload.scene import (
    Load,
    Supervisor,
    arrived,
    deploy,
    finder_of_processes,
    open_gate,
    reload,
    supervisors,
)
from tests.support import runs
from tests.support.installed import install_par
from tests.support.model_server import Say, ScriptedModel
from tests.support.supervisor import BIN, clean_environment, invocation, read_events, wait_until

pytestmark = [pytest.mark.heavy, pytest.mark.timeout(1200)]
RELOADS, CHANGED_AT = 50, 20
SCRIPTS = "par_supervisor/store/migrations.py"
ADDED = "\nMIGRATIONS = [*MIGRATIONS, 'CREATE TABLE added_later (it TEXT)']\n"
NO_TEMPLATE = "\nSPAWNERS[:] = [InterpreterSpawner]\n"
FAILING = ADDED + "MIGRATIONS.append('ALTER TABLE no_such_table ADD COLUMN it')\n"


class Installation:
    def __init__(self, folder):
        self.venv = folder / "venv"
        site = install_par(self.venv)
        # The session needs none of these libraries, and they take long to install.
        libraries = site / "par_supervisor/bundled/python_exec/requirements.txt"
        libraries.unlink()  # It is a link into uv's cache.
        libraries.touch()
        (par,) = distributions(name="par-supervisor", path=[str(site)])
        self._wheel = folder / f"par_supervisor-{par.version}-py3-none-any.whl"
        self._files = {str(it): it.read_binary() for it in par.files if it.parts[0] != ".."}

    def install_with(self, additions):
        """Installs a wheel of the same files, with these lines added to some."""
        with zipfile.ZipFile(self._wheel, "w") as wheel:
            for name, content in self._files.items():
                if name.endswith("/RECORD"):
                    content = "".join(f"{each},,\n" for each in self._files).encode()
                wheel.writestr(name, content + additions.get(name, "").encode())
        command = [BIN / "uv", "pip", "install", "-q", "--no-cache", "--no-deps", "--reinstall"]
        subprocess.run(
            [*command, "-p", self.venv, self._wheel], env=clean_environment(), check=True
        )


def title_of(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


def format_of_database(sup):
    with contextlib.closing(sqlite3.connect(sup.data_dir / "par.db")) as db:
        return db.execute("PRAGMA user_version").fetchone()[0]


@contextlib.contextmanager
def a_models_reply_is_half_streamed(sup, model):
    go_on = threading.Event()
    reply = Say("Before after", after_event=lambda event: "Before" in event and go_on.wait())
    model.script(reply, default="Hi")
    with sup.http.stream("POST", "/agents/front/exports/tell", json={}) as told:
        try:
            events = read_events(told.iter_lines())
            assert next(events) == (None, "Before ")
            yield
        finally:
            go_on.set()
        assert list(events) == [(None, "after"), (None, ""), ("done", {})]
    assert len(model.requests) == 1


def reload_past_eight_old_supervisors(sup, their_streams):
    """It must wait until some of them have finished."""
    waiting = "waits for the streams that 8 earlier supervisors"
    seen = sup.output().count(waiting)
    with ThreadPoolExecutor() as pool, their_streams:
        reloading = pool.submit(reload, sup)
        wait_until(lambda: sup.output().count(waiting) > seen, 120, sup.output)
    return reloading.result()


def test_fifty_reloads_lose_nothing(tmp_path):
    par = Installation(tmp_path)
    options = {"command": [str(par.venv / "bin/par-supervisor")], "bundled": "python-exec"}
    model = ScriptedModel(default="Hi")
    env = {"PAR_NO_CODE_SNAPSHOT": "0", **model.env}
    with model, Supervisor(tmp_path, env=env, **options) as sup:

        def execute(code):
            return sup.result("python-exec", "execute", {"code": code})

        def pids():
            names = ("front", "back", "python-exec")
            return {name: [it["pid"] for it in sup.status(name)["workers"]] for name in names}

        def gateways():
            assert sup.result("front", "ask") == "Hi"
            found = psutil.Process(sup.process.pid).children()
            return {it.pid for it in found if title_of(it).startswith("par: model gateway")}

        def refused(cause):
            message = sup.http.post("/v1/reload", timeout=300).json()["error"]["message"]
            assert cause in message and "serves on as it was" in message, message
            assert format_of_database(sup) == len(MIGRATIONS)

        deploy(sup, "front", calls=["back"], model="gateway")
        deploy(sup, "back", schedules=[{"cron": "* * * * * *", "export": "pid"}])
        wait_until(lambda: list(sup.data_dir.glob("code/*/sources")), 300, sup.output)
        execute("kept = 6 * 7")
        (first_gateway,) = gateways()
        before, processes = pids(), finder_of_processes(sup)
        run = runs.start(sup, "front", "hold", {"gate": "run"})
        arrived(sup, "front", "run")
        with (
            sup.http.stream(
                "POST", "/agents/front/exports/stream", json={"gate": "stream"}, timeout=None
            ) as reply,
            Load(sup, "front", "back") as load,
            sup.grpc() as stub,
            contextlib.ExitStack() as logs,
        ):
            stream = read_events(reply.iter_lines())
            assert next(stream) == (None, "first")
            over_grpc = stub.Stream(invocation("front", "stream", {"gate": "stream"}))
            assert next(over_grpc).output_json == '"first"'
            for count in range(RELOADS):
                load.goes_on()
                if count == CHANGED_AT:
                    deploy(sup, "warm")  # A template that is still importing would die of this.
                    sup.http.delete("/v1/agents/warm").raise_for_status()
                    par.install_with({"par_supervisor/server.py": "\nimport not_in_this_wheel\n"})
                    refused("No module named 'not_in_this_wheel'")
                    par.install_with({SCRIPTS: FAILING})
                    refused("no_such_table. The data is unchanged")
                    par.install_with(
                        {
                            SCRIPTS: ADDED,
                            "par_supervisor/assembly.py": NO_TEMPLATE,
                            "par_supervisor/bundled/python_exec/agent.yaml": "\n# New\n",
                        }
                    )
                if (
                    count == CHANGED_AT + 1
                ):  # This worker is to outlast the supervisor that starts it.
                    fresh = deploy(sup, "fresh")["workers"][0]["pid"]
                if count == CHANGED_AT:  # This one also replaces the model gateway.
                    with a_models_reply_is_half_streamed(sup, model):
                        reloaded = reload(sup)
                elif count == RELOADS - 1:
                    reloaded = reload_past_eight_old_supervisors(sup, logs)
                else:
                    if count >= RELOADS - 8:  # The first supervisor is the eighth with a stream.
                        follow = sup.http.stream("GET", "/v1/agents/back/logs?follow=true")
                        logs.enter_context(follow).raise_for_status()
                    reloaded = reload(sup)
                assert reloaded["outdated"] == (sorted(before) if count >= CHANGED_AT else [])
            load.goes_on()
            for gate in ("run", "stream"):
                open_gate(sup, "front", gate)
            assert list(stream) == [(None, "last"), ("done", {})]
            assert [it.output_json for it in over_grpc] == ['"last"']
        assert not load.failures
        assert format_of_database(sup) == len(MIGRATIONS) + 1
        assert (runs.ended(sup, run)["output"], runs.get(sup, run)["attempt"]) == ("run", 1)
        assert execute("print(kept)")["stdout"] == "42\n"
        assert (pids(), sup.result("fresh", "pid")) == (before, fresh)
        wait_until(lambda: not psutil.pid_exists(first_gateway), 120)
        assert len(gateways()) == 1

        fired = runs.listed(sup, agent="back", source="schedule")
        assert fired and not {it["state"] for it in fired} & {"failed", "interrupted"}
        slots = [it["metadata"]["slot"] for it in fired if it["state"] != "skipped"]
        assert len(set(slots)) == len(slots)

        assert [it["outdated"] for it in sup.status("front")["workers"]] == [True]
        assert "par-supervisor restart front" in sup.cli("status", "front").stdout
        assert [it["outdated"] for it in sup.act("front", "restart")["workers"]] == [False]
        shipped = sup.status("python-exec")["digest"]
        sup.act("python-exec", "restart")
        wait_until(lambda: sup.status("python-exec")["digest"] != shipped, 300, sup.output)

        wait_until(lambda: sup.http.get("/healthz").is_success and len(supervisors(sup)) == 1, 120)
        identity = DataFolder(sup.data_dir).identity()
        assert sup.stop(signal.SIGTERM) == 0, sup.output()
        assert not processes()
        assert not [it for it in usable_hierarchies() if (it.own / f"par-{identity:08x}").exists()]
        assert sup.output().count("Traceback") == 1  # The broken wheel's.
