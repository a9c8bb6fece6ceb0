import contextlib
import signal
import subprocess

import httpx
import psutil
import pytest

from par_supervisor.cli.dev import _stamps
from tests.support.supervisor import (
    BIN,
    PortBlock,
    Supervisor,
    clean_environment,
    wait_until,
    write_agent,
)

MANIFEST = "name: %s\nversion: 1.0.0\nexports: [{name: answer, handler: 'main:answer'}]\n"


def code(expression):
    return f"print('loading')\ndef answer():\n    print('answering')\n    return {expression}\n"


class Dev:
    def __init__(self, folder, env, *flags):
        self._log = folder.parent / "dev.log"
        with open(self._log, "w") as log:
            command = [BIN / "par-supervisor", "dev", folder, *map(str, flags)]
            self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log)

    def output(self):
        return self._log.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.output(), 60, self.output)

    def close(self):
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(60)


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    with Supervisor(tmp_path_factory.mktemp("dev")) as sup:
        yield sup


def test_saves_are_deployed_and_a_broken_one_leaves_the_last_good_version(sup, tmp_path):
    folder = write_agent(tmp_path / "agent", MANIFEST % "edited", code(1))
    main = folder / "main.py"
    with contextlib.closing(Dev(folder, sup.env)) as dev:
        dev.wait_for(f"POST {sup.url}/agents/edited/exports/answer")
        assert sup.result("edited", "answer") == 1
        dev.wait_for("| loading")
        dev.wait_for("| answering")

        main.write_text("import nowhere\n" + code(2))
        dev.wait_for("The last good version of edited is still serving")
        dev.wait_for("ModuleNotFoundError: No module named 'nowhere'")
        assert f'File "{main}", line 1' in dev.output()
        assert sup.result("edited", "answer") == 1

        (folder / "agent.yaml").write_text(MANIFEST % "edited" + "replicas: many\n")
        dev.wait_for("agent.yaml:4: replicas")
        assert sup.result("edited", "answer") == 1

        (folder / "agent.yaml").write_text(MANIFEST % "edited")
        (tmp_path / "saved").write_text(code("1 / 0"))
        (tmp_path / "saved").replace(main)  # As editors save.
        wait_until(lambda: sup.call("edited", "answer").status_code == 500)
        dev.wait_for("| ZeroDivisionError")

        for number in range(2, 8):
            main.write_text(code(number))
        wait_until(lambda: sup.call("edited", "answer").json() == 7)
        assert dev.close() == 0
    assert sup.result("edited", "answer") == 7


def test_it_waits_for_a_first_version_that_starts(sup, tmp_path):
    broken = code(1) + "raise ValueError('not yet')"
    folder = write_agent(tmp_path / "agent", MANIFEST % "late", broken)
    with contextlib.closing(Dev(folder, sup.env)) as dev:
        dev.wait_for("Save to try again")
        assert "ValueError: not yet" in dev.output()
        assert "still serving" not in dev.output()
        (folder / "main.py").write_text(code(1))
        dev.wait_for("late 1.0.0 is running")


def test_only_files_that_are_packed_count_as_a_change(tmp_path):
    write_agent(tmp_path, MANIFEST % "quiet", code(1), {".gitignore": "*.out"})
    before = _stamps(tmp_path)
    write_agent(tmp_path / ".par-workspace", "state")
    (tmp_path / "test.out").write_text("ignored")
    assert _stamps(tmp_path) == before
    (tmp_path / "main.py").unlink()
    assert _stamps(tmp_path) != before


def test_bad_usage_is_told_at_once(sup, tmp_path):
    empty = sup.cli("dev", tmp_path)
    assert (empty.returncode, "apkg init" in empty.stderr) == (1, True)
    refused = sup.cli("dev", write_agent(tmp_path, MANIFEST % "x"), env={"PAR_TOKEN": "wrong"})
    assert (refused.returncode, "token" in refused.stderr) == (1, True)


@pytest.mark.heavy
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_with_no_supervisor_it_starts_one_that_ends_with_it(tmp_path, ending):
    folder = write_agent(tmp_path / "agent", MANIFEST % "alone", code(1))
    with contextlib.closing(PortBlock()) as ports:
        env = clean_environment() | {"PAR_WORKER_PORT_BASE": str(ports.first + 1)}
        flags = ("--port", ports.first, "--data-dir", tmp_path / "data")
        with contextlib.closing(Dev(folder, env, *flags)) as dev:
            dev.wait_for("alone 1.0.0 is running")
            url = f"http://127.0.0.1:{ports.first}/agents/alone/exports/answer"
            assert httpx.post(url, trust_env=False).json() == 1
            started = psutil.Process(dev.process.pid).children(recursive=True)
            dev.process.send_signal(ending)
            assert dev.process.wait(60) == (0 if ending == signal.SIGINT else -ending)
        wait_until(lambda: not any(map(is_alive, started)))


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


@pytest.mark.heavy
def test_it_says_why_its_own_supervisor_did_not_start(sup, tmp_path):
    folder = write_agent(tmp_path / "agent", MANIFEST % "clash", code(1))
    result = sup.cli("dev", folder, "--port", sup.port, "--data-dir", tmp_path / "data")
    assert result.returncode == 1
    assert "Choose another --port" in result.stderr


def complete(env, *lines):
    """What bash offers at the end of each line, with the script that the docs say to load."""
    program = lines[0].split()[0]
    script = f"""
    eval "$(_{program.upper().replace("-", "_")}_COMPLETE=bash_source {program})"
    function=$(complete -p {program} | sed -E 's/.* -F ([^ ]+).*/\\1/')
    for line in "$@"; do
        read -ra COMP_WORDS <<< "$line"
        [[ $line == *" " ]] && COMP_WORDS+=("")
        COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)) COMPREPLY=()
        $function {program}
        echo "${{COMPREPLY[*]}}"
    done
    """
    env = env | {"PATH": f"{BIN}:{env['PATH']}"}
    result = subprocess.run(
        ["bash", "--norc", "-c", script, "bash", *lines], env=env, capture_output=True, text=True
    )
    assert not result.stderr
    return result.stdout.splitlines()


def test_bash_completes_agents_and_their_exports(sup, tmp_path):
    sup.deploy(write_agent(tmp_path, MANIFEST % "tabbed", code(1)))
    lines = ("par-supervisor config show tab", "par-supervisor call tabbed ")
    assert complete(sup.env, *lines) == ["tabbed", "answer"]


@pytest.mark.heavy
def test_bash_completes_all_three_commands(sup, tmp_path):
    sup.deploy(write_agent(tmp_path, MANIFEST % "other", code(1)))
    assert complete(
        sup.env,
        "par-supervisor rollb",
        "par-supervisor serve --log-format j",
        "par-supervisor token create ci --agent oth",
        f"par-supervisor logs --data-dir {tmp_path} oth",
    ) == ["rollback", "json", "other", ""]
    assert complete(sup.env, "apkg bui", "apkg init x --template work") == ["build", "workflow"]
    assert complete(sup.env, "par-worker ser", "par-worker serve --po") == ["serve", "--port"]
