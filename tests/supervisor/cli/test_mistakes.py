"""A newcomer's mistake gets its cause and its fix."""

import json
import shlex
import subprocess

import pytest
from click.testing import CliRunner

from apkg_tools.cli import main as apkg
from par_supervisor.cli import main as par_supervisor
from par_worker.cli import main as par_worker
from tests.support.supervisor import BIN, EXAMPLES, Supervisor, write_agent

MANIFEST = "{name: faulty, version: '1', exports: [{name: go, handler: 'main:go'}]}"


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mistakes")
    with Supervisor(folder) as supervisor:
        supervisor.deploy(EXAMPLES / "hello")
        supervisor.deploy(write_agent(folder / "faulty", MANIFEST, "def go(): return 1 / 0"))
        yield supervisor


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "comma.json").write_text('{"name": "Ada",}')
    write_agent(tmp_path / "lacking", MANIFEST, "import not_installed\ndef go(): pass")
    unset = MANIFEST[:-1] + ", environment: {A: '${NEVER_SET}'}}"
    write_agent(tmp_path / "unset", unset, "def go(): pass")


def typed(program, line, **env):
    return CliRunner().invoke(program, line, env=env, catch_exceptions=False)


@pytest.mark.parametrize(
    ("program", "line", "status", "words"),
    [
        (par_supervisor, "stauts", 2, "'status'"),
        (par_supervisor, "--data-dir data status", 2, "after the command"),
        (apkg, "keygen nowhere/key", 1, "nowhere/key.key: No such file or directory. Check the"),
        (par_worker, "serve lacking --workspace comma.json/x", 1, "another with --workspace"),
        (par_worker, "serve unset", 1, "export NEVER_SET="),
    ],
)
def test_with_no_supervisor(program, line, status, words):
    done = typed(program, line)
    assert done.exit_code == status and words in done.stderr, done.stderr


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("deploy nowhere", 1, "nowhere does not exist. Give"),
        ("deploy lacking/agent.yaml", 1, "Give the folder"),
        ("deploy lacking", 1, 'File "lacking/main.py", line 1'),
        ("call faulty go", 1, "par-supervisor logs faulty"),
        ("""call hello greet '{"name": 1}'""", 1, "/agents/hello/docs"),
        ("call hello greet @comma.json", 2, "trailing commas"),
        ("secret set hello KEY hunter2", 2, "standard input"),
        ("token create typo --agent helo", 0, "No agent helo is deployed"),
        ("create anything", 1, "--bundled all"),
        ("create anything -o comma.json/new", 1, "Give -o another folder"),
        ("backup nowhere/par.tar.gz", 1, "Check the path"),
        ("status --url http://{grpc}", 1, "not the gRPC one"),
        ("status --url https://127.0.0.1:{port}", 1, "use http://"),
        ("serve --port {port} --public-url http://[", 2, "--public-url must look like"),
    ],
)
def test_with_a_supervisor(sup, line, status, words):
    line = line.replace("{grpc}", sup.grpc_target).replace("{port}", str(sup.port))
    done = typed(par_supervisor, line, PAR_DATA_DIR=str(sup.data_dir), PAR_URL=None, PAR_TOKEN=None)
    assert done.exit_code == status and words in done.stderr, done.stderr
    assert "hunter2" not in done.output


@pytest.mark.heavy
def test_a_stale_token_is_traced_to_its_variable(sup):
    done = sup.cli("status", env={"PAR_TOKEN": "stale"})
    assert done.returncode == 1 and "The token in PAR_TOKEN is unknown" in done.stderr


@pytest.mark.heavy
def test_a_result_is_printed_as_utf8_in_any_locale(sup):
    command = [BIN / "par-supervisor", "call", "hello", "greet", json.dumps({"name": "Zoë 文"})]
    printed = subprocess.check_output(command, env=sup.env | {"PYTHONIOENCODING": "ascii"})
    assert json.loads(printed) == {"message": "Hello, Zoë 文!"}


@pytest.mark.heavy
def test_the_call_that_deploy_suggests_works(sup, tmp_path):
    exports = "[{name: own, handler: 'main:go', internal: true}, {name: go, handler: 'main:go'}]"
    main = "def go(text: str, times: int, more: list[str], loud: bool = False): return times"
    write_agent(tmp_path / "fields", f"{{name: fields, version: '1', exports: {exports}}}", main)
    shown = sup.cli("deploy", tmp_path / "fields").stdout
    suggested = shown.partition("Call it:  par-supervisor ")[2].partition("\n")[0]
    assert sup.cli(*shlex.split(suggested)).stdout == "1\n", shown
