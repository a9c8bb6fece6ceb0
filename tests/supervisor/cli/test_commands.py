"""The commands, as a user types them."""

import json
import subprocess

import click
import pytest

from par_supervisor.cli.client import Client
from tests.support.supervisor import BIN, EXAMPLES, Supervisor, write_agent

EDITOR = """
    from pathlib import Path

    def edit(files: dict, artifacts: list = []):
        return {"saw": files, "artifacts": artifacts}
"""


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    manifest = "{name: editor, version: '1', exports: [{name: edit, handler: 'main:edit'}]}"
    with Supervisor(folder) as supervisor:
        for agent in (
            EXAMPLES / "hello",
            EXAMPLES / "streaming",
            write_agent(folder / "e", manifest, EDITOR),
        ):
            supervisor.deploy(agent)
        yield supervisor


def succeeds(sup, *arguments, **options):
    done = sup.cli(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def fails(sup, status, *arguments, **options):
    done = sup.cli(*arguments, **options)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stderr


def test_deploy_shows_what_the_package_asks_for(sup):
    succeeds(sup, "deploy", EXAMPLES / "word-count")
    shown = succeeds(sup, "deploy", EXAMPLES / "report")
    assert "report 1.0.0 is running" in shown and "May call:  word-count" in shown
    assert "Secrets:" in shown and "Models:" in shown
    assert (
        json.loads(succeeds(sup, "call", "report", "describe", '{"text": "b a b"}'))["commonest"]
        == "b"
    )


def test_status_as_a_table_in_full_and_as_json(sup):
    header, *rows = succeeds(sup, "status").splitlines()
    assert header.split()[:3] == ["NAME", "VERSION", "STATE"]
    assert ["hello", "1.0.0", "running"] in [row.split()[:3] for row in rows]
    status = json.loads(succeeds(sup, "status", "hello", "--json"))
    assert (
        status["limits"]["memory"]["value"] == 536870912
        and status["workers"][0]["memory_bytes"] > 0
    )
    details = succeeds(sup, "status", "hello")
    assert str(status["workers"][0]["pid"]) in details and "ENFORCED BY" in details
    assert "There is no agent 'nope'" in fails(sup, 1, "status", "nope")


def test_ordinary_slips_give_no_traceback(sup):
    assert "--url must look like" in fails(sup, 2, "status", "--url", "http://[::1:8000")
    assert "PAR_TOKEN" in fails(sup, 2, "status", env={"PAR_TOKEN": "The token:\npar_abc"})
    assert "empty" in fails(sup, 2, "remove", "")
    for path, words in (("/agents/hello/docs", "not a supervisor's"), ("/healthz/", "redirects")):
        with pytest.raises(click.ClickException, match=words):
            Client(sup.url, sup.data_dir).json("GET", path)
    command = [BIN / "par-supervisor", "secret", "set", "hello", "KEY"]
    done = subprocess.run(command, input=b"\xff\xfe", env=sup.env, capture_output=True)
    assert done.returncode == 2 and b"base64" in done.stderr, done.stderr


def test_call_takes_its_input_in_three_ways(sup, tmp_path):
    given = '{"name": "Zoë"}'
    (tmp_path / "input.json").write_text(given, encoding="utf-16")
    for argument in (given, f"@{tmp_path}/input.json", "-"):
        assert "Hello, Zoë!" in succeeds(sup, "call", "hello", "greet", argument, input=given)
    assert (
        succeeds(sup, "call", "streaming", "words", '{"text": "a b", "pause": 0}') == '"a"\n"b"\n'
    )
    assert "not JSON" in fails(sup, 2, "call", "hello", "greet", "{name: Ada}")
    assert "No such file" in fails(sup, 1, "call", "hello", "greet", "@missing.json")
    assert "text: Field required" in fails(sup, 1, "call", "streaming", "words")


def test_call_sends_a_folder_and_writes_the_artifacts(sup, tmp_path):
    for name, content in {"a.py": b"old\r\n", "logo.png": b"\xff\x00", ".env": b"KEY=1"}.items():
        (tmp_path / name).write_bytes(content)
    (tmp_path / "link").symlink_to(sup.data_dir / "admin-token")

    def command(*names):
        artifacts = [{"filename": name, "code": "new"} for name in names]
        return (
            "call",
            "editor",
            "edit",
            json.dumps({"artifacts": artifacts}),
            "--dir",
            tmp_path,
            "--write",
        )

    for name, words in {
        "../x": "outside",
        "link": "outside",
        ".git/config": ".git",
        ".env": "not sent",
    }.items():
        assert words in fails(sup, 1, *command("a.py", name))
    seen = json.loads(succeeds(sup, *command("a.py", "new/b.py")))["saw"]
    assert seen == {"a.py": "old\r\n", "logo.png": {"base64": "/wA="}}
    assert (tmp_path / "a.py").read_text() == (tmp_path / "new/b.py").read_text() == "new"


def test_a_file_that_changed_during_the_call_is_not_overwritten(tmp_path):
    from click import ClickException

    from par_supervisor.cli.folder import SentFolder

    (tmp_path / "a.py").write_text("sent")
    sent = SentFolder(tmp_path)
    (tmp_path / "a.py").write_text("edited meanwhile")
    with pytest.raises(ClickException, match="changed during the call"):
        sent.write([{"filename": "a.py", "code": "new"}])
    assert (tmp_path / "a.py").read_text() == "edited meanwhile"


def test_a_saved_artifact_keeps_its_files_mode_however_long_its_name(tmp_path):
    from par_supervisor.cli.folder import SentFolder

    script = tmp_path / ("a" * 255)
    script.write_text("old")
    script.chmod(0o777)
    SentFolder(tmp_path).write([{"filename": script.name, "code": "new"}])
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("new", 0o777)


def test_stop_start_restart_logs_and_remove(sup, tmp_path):
    manifest = "{name: brief, version: '1', exports: [{name: say, handler: 'main:say'}]}"
    sup.deploy(write_agent(tmp_path, manifest, "def say(): print('spoken')"))
    assert succeeds(sup, "stop", "brief") == "brief 1 is stopped.\n"
    assert "par-supervisor start brief" in fails(sup, 1, "call", "brief", "say")
    assert (
        succeeds(sup, "start", "brief")
        == succeeds(sup, "restart", "brief")
        == "brief 1 is running.\n"
    )
    command = [BIN / "par-supervisor", "logs", "brief", "-f"]
    with subprocess.Popen(command, env=sup.env, stdout=subprocess.PIPE, text=True) as following:
        assert "Started" in following.stdout.readline()
        sup.result("brief", "say")
        assert any("spoken" in line for line in following.stdout)
        assert json.loads(succeeds(sup, "logs", "brief", "-n", "1", "--json"))["text"] == "spoken"
        assert "workspace is kept" in succeeds(sup, "remove", "brief")
        assert following.wait(30) == 0


def test_a_missing_secret_is_named_and_setting_it_starts_the_agent(sup, tmp_path):
    manifest = (
        "{name: keyed, version: '1', secrets: [KEY], exports: [{name: go, handler: 'main:go'}]}"
    )
    folder = write_agent(tmp_path, manifest, "import os\ndef go(): return len(os.environ['KEY'])")
    assert "par-supervisor secret set keyed KEY" in fails(sup, 1, "deploy", folder)
    assert "missing" in succeeds(sup, "secret", "list", "keyed")
    assert "standard input" in fails(sup, 2, "secret", "set", "keyed", "KEY=value")
    succeeds(sup, "secret", "set", "keyed", "KEY", input="12345\n")
    assert sup.result("keyed", "go") == 5
    assert "needs the secret" in fails(sup, 1, "secret", "remove", "keyed", "KEY")
    assert sup.act("keyed", "restart")["state"] == "running"


def test_config_show_set_and_unset(sup):
    succeeds(sup, "config", "set", "hello", "resources.memory=1GB")
    assert succeeds(sup, "config", "show", "hello", "resources.memory").split()[-2:] == [
        "1GB",
        "config",
    ]
    only = json.loads(succeeds(sup, "config", "show", "hello", "resources.memory", "--json"))
    assert only == {"resources.memory": 2**30}
    assert "Did you mean `memory`" in fails(sup, 1, "config", "set", "hello", "resources.memry=1GB")
    succeeds(sup, "config", "unset", "hello", "resources")
    assert sup.status("hello")["limits"]["memory"]["value"] == 512 * 2**20


def test_finding_the_supervisor(sup, tmp_path):
    elsewhere = {"PAR_DATA_DIR": str(tmp_path)}
    assert "par-supervisor serve" in fails(sup, 1, "status", env=elsewhere)
    assert "PAR_TOKEN" in fails(sup, 1, "status", "--url", sup.url, env=elsewhere)
    assert "hello" in succeeds(
        sup, "status", env=elsewhere | {"PAR_URL": sup.url, "PAR_TOKEN": sup.token}
    )
    assert "No answer" in fails(sup, 1, "status", "--url", f"http://127.0.0.1:{sup.port + 99}")


def test_doctor_names_each_mechanism(sup):
    findings = json.loads(succeeds(sup, "doctor", "--json"))["findings"]
    assert {"isolation", "memory", "cpu", "processes"} <= {finding["topic"] for finding in findings}
    limited = succeeds(sup, "doctor", env={"PAR_DISABLE_KERNEL_FEATURES": "cgroups"})
    assert "watchdog" in limited and "Delegate=yes" in limited
