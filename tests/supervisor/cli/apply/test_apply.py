"""`par-supervisor apply`, against a real supervisor."""

import json
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

from apkg_tools.package.build import build_package
from tests.support.supervisor import BIN, Supervisor, package_bytes, wait_until, write_agent

pytestmark = pytest.mark.heavy

ROUNDS = 3
CODE = """
import os, time
from pathlib import Path
from par_worker import Context

with open(Path(os.environ["WORKSPACE_PATH"], "starts"), "a") as starts:
    print(os.getpid(), file=starts)
assert "BROKEN" not in os.environ, f"no luck with {os.environ.get('KEY')}"

def look(ctx: Context):
    return [ctx.agent.version, ctx.settings.get("word"), os.environ.get("KEY")]
"""


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    with Supervisor(tmp_path_factory.mktemp("par"), bundled="python-exec") as sup:
        yield sup


def agent(folder, name, version="1.0.0", more=""):
    exports = "exports: [{name: look, handler: 'main:look'}]"
    return write_agent(folder / name, f"name: {name}\nversion: {version}\n{exports}\n{more}", CODE)


def fleet(folder, file="fleet.yaml", **agents):
    lines = "".join(f"\n  {name}: {json.dumps(entry)}" for name, entry in agents.items())
    (folder / file).write_text(f"agents:{lines or ' {}'}\n")
    return folder / file


def apply(sup, file, *flags, status=0, **env):
    done = sup.cli("apply", file, *flags, env=env)
    assert done.returncode == status, done.stdout + done.stderr
    assert "hunter" not in done.stdout + done.stderr
    return done.stdout + done.stderr


def starts(sup, name):
    return (sup.workspace(name) / "starts").read_text().split()


def events(sup, name):
    reply = sup.http.get("/v1/audit", params={"agent": name})
    assert "hunter" not in reply.text
    return reply.json()["events"]


def test_each_change_is_made_once_and_drift_is_shown_and_undone(sup, tmp_path):
    folder = agent(tmp_path, "one", more="secrets: [KEY]")
    (folder / "bulk").write_bytes(random.Random(1).randbytes(2**21))  # Over the limit of JSON.
    entry = {"package": "one", "config": {"settings": {"word": "a"}}, "secrets": ["KEY"]}
    file = fleet(tmp_path, one=entry)
    assert "one: create\n  package: 1.0.0" in apply(sup, file, KEY="hunter1")
    assert sup.result("one", "look") == ["1.0.0", "a", "hunter1"]
    (folder / "main.py").touch()
    assert apply(sup, file) == "one: unchanged\nNothing to change.\n"

    sup.configure("one", {"timeout": "9s"})
    sup.http.put("/v1/agents/one/secrets/STRAY", json={"value": "hunter9"})
    agent(tmp_path, "one", "2.0.0", "secrets: [KEY]")
    fleet(tmp_path, one=entry | {"config": {"settings.word": "b"}})
    before = len(starts(sup, "one")), len(events(sup, "one"))
    assert before == (3, 3)
    plan = apply(sup, file, "--dry-run", KEY="hunter2").splitlines()
    assert plan[2:-1] == [
        "  config settings.word: (hidden) -> (hidden)",
        "  config timeout: 9s -> (not set)",
        "  secret KEY: new value",
        "  secret STRAY: delete",
    ]
    assert sup.result("one", "look") == ["1.0.0", "a", "hunter1"]
    apply(sup, file, KEY="hunter2")
    assert sup.result("one", "look") == ["2.0.0", "b", "hunter2"]
    assert sup.http.get("/v1/agents/one/secrets").json()["secrets"] == ["KEY"]
    assert sup.status("one")["previous_version"] == "1.0.0"
    assert (len(starts(sup, "one")), len(events(sup, "one"))) == (4, 4)
    event = events(sup, "one")[0]
    assert (event["principal"], event["action"]) == ("admin", "apply")
    assert event["details"]["changes"] == [line.strip() for line in plan[1:-1]]

    fleet(tmp_path, one=entry | {"config": {"environment.BROKEN": "hunter4"}})
    assert "no luck" in apply(sup, file, status=1, KEY="hunter3")
    sup.act("one", "restart")
    assert sup.result("one", "look") == ["2.0.0", "b", "hunter2"]


def test_every_mistake_is_found_before_anything_changes(sup, tmp_path):
    for name in ("good", "unset", "mount"):
        agent(tmp_path, name)
    agent(tmp_path, "needy", more="secrets: [KEY]")
    file = fleet(
        tmp_path,
        good="good",
        absent="nowhere",
        renamed="good",
        unset={"package": "unset", "secrets": ["KEY"]},
        needy="needy",
        mount={"package": "mount", "config": {"mounts.docs": str(tmp_path / "none")}},
        typo={"package": "good", "config": {"replicas": "many"}},
        bare={"config": {}},
    )
    said = apply(sup, file, status=1, KEY="").splitlines()
    causes = ["does not exist", "holds good", "No value for KEY", "needs the secret KEY"]
    causes += ["none", "'many'", "is not deployed"]
    for number, (line, cause) in enumerate(zip(said, causes, strict=True), 3):
        assert f"fleet.yaml:{number}: " in line and cause in line
    assert sup.http.get("/v1/agents/good").status_code == 404


def test_prune_removes_only_this_files_agents_and_keeps_workspaces(sup, tmp_path):
    shelf = tmp_path / "shelf"
    for name, version in (("mine", "1.10.0"), ("mine", "1.9.0"), ("moved", "1"), ("redone", "1")):
        build_package(agent(tmp_path, name, version), shelf)
    first = fleet(tmp_path, mine="shelf", moved="shelf", redone="shelf")
    apply(sup, first)
    assert sup.status("mine")["version"] == "1.10.0"
    assert "it was applied by" in apply(sup, fleet(tmp_path, "second.yaml", moved="shelf"))
    assert len(starts(sup, "moved")) == 1
    sup.http.delete("/v1/agents/redone")
    sup.deploy(tmp_path / "redone")

    agent(tmp_path, "bad")
    fleet(tmp_path, bad={"package": "bad", "config": {"environment.BROKEN": "1"}})
    assert "Nothing was pruned" in apply(sup, first, "--prune", status=1)
    assert "as it has failed" in apply(sup, first, "--prune", "--dry-run")
    fleet(tmp_path)
    assert "mine: not in the file" in apply(sup, first)
    names = {each["name"] for each in sup.http.get("/v1/agents").json()["agents"]}
    apply(sup, first, "--prune")
    left = {each["name"] for each in sup.http.get("/v1/agents").json()["agents"]}
    assert names - left == {"mine", "bad"} and starts(sup, "mine")


def test_a_stopped_agent_stays_stopped_and_a_shipped_one_stays_shipped(sup, tmp_path):
    sup.deploy(agent(tmp_path, "resting"))
    sup.act("resting", "stop")
    agent(tmp_path, "resting", "2.0.0")
    shipped = {"python-exec": {"config": {"timeout": "77s"}}}
    file = fleet(tmp_path, resting={"package": "resting", "secrets": ["KEY"]}, **shipped)
    assert "stays stopped" in apply(sup, file, KEY="hunter1")
    assert "Nothing to change" in apply(sup, file)
    assert sup.status("resting")["state"] == "stopped"
    sup.act("resting", "start")
    assert sup.result("resting", "look") == ["2.0.0", None, "hunter1"]
    assert sup.http.get("/v1/agents/python-exec/config").json()["effective"]["timeout"] == 77
    assert sup.status("python-exec")["applied_by"] is None


def test_a_canary_holds_changes_back_and_only_an_admin_applies(sup, tmp_path):
    file = fleet(tmp_path, tried="tried")
    agent(tmp_path, "tried")
    apply(sup, file)
    newer = package_bytes(agent(tmp_path / "newer", "tried", "2.0.0"))
    sup.http.post("/v1/agents?canary=10", content=newer).raise_for_status()
    assert "canary 2.0.0 under way.\nNothing to change" in apply(sup, file)
    fleet(tmp_path, tried="newer/tried")
    assert "par-supervisor promote tried" in apply(sup, file, status=1)
    sup.act("tried", "promote")
    assert "Nothing to change" in apply(sup, file)

    # So large that the refusal comes while it is being sent.
    (tmp_path / "tried" / "bulk").write_bytes(random.Random(1).randbytes(2**24))
    made = sup.http.post("/v1/tokens", json={"label": "ci", "manage": ["tried"]})
    fleet(tmp_path, tried={"package": "tried", "config": {"anonymous": True}})
    assert "admin" in apply(sup, file, status=1, PAR_TOKEN=made.json()["token"])
    assert sup.status("tried")["version"] == "2.0.0"


def test_dropping_auto_rollback_from_the_file_ends_the_watch(sup, tmp_path):
    file = fleet(tmp_path, watched={"package": "watched", "config": {"auto_rollback": True}})
    sup.deploy(agent(tmp_path, "watched"))
    agent(tmp_path, "watched", "2.0.0")
    apply(sup, file)
    assert sup.status("watched")["guard"]
    sup.http.put("/v1/agents/watched", content=b"{}").raise_for_status()
    assert sup.status("watched")["guard"] is None


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 422),
        (b'{"secrets": {"KEY": "hunter\\u0000"}}', 422),
        (b"{}\nno package", 422),
        (b'{"digest": "sha256:0"}', 409),
        (b" " * 2**21, 413),
    ],
    ids=["empty", "nul", "junk", "stale", "endless"],
)
def test_the_route_refuses_a_malformed_entry(sup, body, status):
    reply = sup.http.put("/v1/agents/python-exec", content=body)
    assert reply.status_code == status and "hunter" not in reply.text


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_sigkill_leaves_each_agent_wholly_old_or_wholly_new(tmp_path):
    rng, names = random.Random(22), ("a", "b")

    def write(number):
        for name in names:
            agent(tmp_path, name, str(number))
        entry = {"config": {"settings.word": f"w{number}"}, "secrets": ["KEY"]}
        return fleet(tmp_path, **{name: entry | {"package": name} for name in names})

    with Supervisor(tmp_path / "par") as sup:
        apply(sup, write(0), KEY="hunter0")
        for number in range(1, ROUNDS + 1):
            # A moment after the new worker of one of them has begun to load.
            name, delay = names[number % 2], rng.uniform(0, 0.06)
            begun, env = len(starts(sup, name)), sup.env | {"KEY": f"hunter{number}"}
            command = [BIN / "par-supervisor", "apply", write(number)]
            with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as client:
                wait_until(lambda name=name, begun=begun: len(starts(sup, name)) > begun, 120)
                time.sleep(delay)
                sup.stop(signal.SIGKILL)
                assert "Traceback" not in client.stderr.read()
            old = [pid for name in names for pid in starts(sup, name)]
            sup.start()
            for name in names:
                version, word, key = sup.result(name, "look")
                assert (word, key) == (f"w{version}", f"hunter{version}")
                assert events(sup, name)[0]["details"]["version"] == version
            wait_until(lambda old=old: not any(map(is_running, old)))
        apply(sup, tmp_path / "fleet.yaml", KEY=f"hunter{ROUNDS}")
        assert {sup.result(name, "look")[0] for name in names} == {str(ROUNDS)}
