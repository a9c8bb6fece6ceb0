"""Where a fork might differ from a new interpreter. Run as an ordinary user, on an old kernel."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import as_nobody, durable, runs
from tests.support.supervisor import BIN, REPO, Supervisor, write_agent
from tests.support.templates import PROBE, deploy, evaluate, is_fork, offer_big, restart

pytestmark = pytest.mark.heavy
LIBRARIES = {
    "settled.py": """
import contextvars, socket, sys
STREAM, MODE = sys.stderr, contextvars.ContextVar("mode", default="lost")
MODE.set("kept")
with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
""",
    "chatty.py": "import logging\nlogging.basicConfig(level=logging.ERROR)",
    "scratch.py": "import tempfile\nFOLDER = tempfile.gettempdir()",
    "tables.py": "import os\nVALUE = open(os.environ['TABLE']).read()",
    "unseen.py": "import posix\nFOLDER = posix.getcwd()",
    "respawning.py": """
import os, threading
def start():
    threading.Thread(target=threading.Event().wait, daemon=True).start()
os.register_at_fork(after_in_child=start)
""",
    "serving.py": "import subprocess\nCHILD = subprocess.Popen(['sleep', '1000'])",
}
WAITER = """
from par_worker import Context

async def wait(ctx: Context):
    await ctx.run.ask("go", "Go?", schema=bool)
    return ctx.agent.version
"""


@pytest.fixture(scope="module")
def sup():
    folder, command = Path(tempfile.mkdtemp(prefix="par-test-")), None
    env = offer_big(folder, LIBRARIES) | {"PAR_DISABLE_KERNEL_FEATURES": "landlock>1,cgroups"}
    if os.geteuid() == 0:
        os.chown(folder, as_nobody.NOBODY, as_nobody.NOBODY)
        command = [sys.executable, as_nobody.__file__, str(BIN / "par-supervisor")]
    with Supervisor(folder, "--log-format", "json", env=env, command=command) as supervisor:
        yield supervisor
    shutil.rmtree(folder)


def alone(name, more=""):
    """Manifest lines that give it a template of its own."""
    return f"environment: {{OF: {name}}}\n{more}"


def test_a_template_needs_no_library_until_it_is_in_its_environment():
    """On another Python it has none before then."""
    command = [sys.executable, "-S", "-c", "import par_worker._process.preloaded"]
    subprocess.run(command, cwd=REPO, check=True)


def test_forks_are_kept_apart(sup):
    for name in ("ann", "bob"):
        deploy(sup, name, more="network: false")
    # He goes first, as a slow machine may have made a template for her alone by now.
    assert restart(sup, "bob") and restart(sup, "ann")
    template, her = evaluate(sup, "ann", "big.LOADED_IN, os.getpid()")
    assert evaluate(sup, "bob", "big.LOADED_IN") == template
    hers = sup.workspace("ann") / "mine"
    assert evaluate(sup, "ann", f"open('{hers}', 'w').close()") is None
    assert evaluate(sup, "bob", f"open('{hers}').read()") == "Permission denied"
    assert evaluate(sup, "bob", "big.OUTSIDE") == "Permission denied"
    for pid in (template, her):
        assert evaluate(sup, "bob", f"os.kill({pid}, 0)") == "Operation not permitted"
    connect = f"socket.create_connection(('127.0.0.1', {sup.port})).close()"
    assert evaluate(sup, "bob", connect) == "Permission denied"


def test_what_a_library_sets_up_holds_in_both(sup):
    deploy(sup, "set", "import big, settled", alone("set", "model: gateway\nnetwork: false"))
    code = "settled.MODE.get(), settled.STREAM is sys.stderr"
    assert evaluate(sup, "set", code) == ["kept", True]
    assert restart(sup, "set") and evaluate(sup, "set", code) == ["kept", True]


@pytest.mark.parametrize(
    ("library", "before", "check"),
    [
        ("chatty", "import logging\nlogging.basicConfig(level=10)", "logging.root.level == 10"),
        ("scratch", "import tempfile\nOWN = tempfile.gettempdir()", "scratch.FOLDER == OWN"),
    ],
    ids=["logging", "temporary folder"],
)
def test_a_library_that_depends_on_the_agent_loads_after_it(sup, library, before, check):
    deploy(sup, library, f"import big\n{before}\nimport {library}", alone(library))
    assert restart(sup, library) and evaluate(sup, library, check) is True


def test_a_mount_is_read_anew_and_can_be_withdrawn(sup):
    (table := sup.folder / "mounted" / "table").parent.mkdir()
    table.write_text("old")
    deploy(sup, "tables", more=f"environment: {{TABLE: {table}}}")
    sup.configure("tables", {"mounts.data": str(table.parent)})
    deploy(sup, "tables", "import big, tables", f"environment: {{TABLE: {table}}}", 2)
    assert restart(sup, "tables")
    table.write_text("new")
    assert restart(sup, "tables") and evaluate(sup, "tables", "tables.VALUE") == "new"
    deploy(sup, "tables", more=f"environment: {{TABLE: {table}}}", version=3)
    sup.configure("tables", {"mounts.data": None})
    assert restart(sup, "tables")
    assert evaluate(sup, "tables", f"open('{table}').read()") == "Permission denied"


@pytest.mark.parametrize(
    ("library", "then", "reason"),
    [
        ("unseen", "open(f'{unseen.FOLDER}/log', 'w').close()", "failed to start as a fork"),
        ("respawning", "", "failed to start as a fork"),
        ("serving", "", "starts a process"),
    ],
    ids=["import fails", "thread in each fork", "child process"],
)
def test_it_falls_back_on_a_new_interpreter(sup, library, then, reason):
    deploy(sup, library, f"import big, {library}\n{then}", alone(library))
    assert not restart(sup, library)
    assert reason in sup.status(library)["template"]["limited_by"]
    assert "Traceback" not in sup.logs(library)


def test_a_fork_reaches_folders_that_were_made_again(sup):
    deploy(sup, "again", more=alone("again"))
    assert restart(sup, "again")
    sup.act("again", "stop")
    shutil.rmtree(sup.workspace("again"))
    sup.act("again", "start")
    assert is_fork(sup, "again") and evaluate(sup, "again", "open('new', 'w').close()") is None

    first = Path(evaluate(sup, "again", "__file__")).parent
    sup.act("again", "stop")
    shutil.rmtree(first)  # As when a version is collected, and later deployed again.
    sup.act("again", "start")
    assert is_fork(sup, "again")


def test_neither_a_failed_deploy_nor_an_old_run_costs_the_template(sup):
    def version(number, top):
        exports = "[{name: evaluate, handler: 'main:evaluate'}, {name: wait, handler: 'main:wait',"
        manifest = f"name: old\nversion: '{number}'\nexports: {exports} durable: true}}]\n"
        manifest += f"dependencies: [big]\n{alone(f'v{min(number, 2)}')}"
        return write_agent(sup.folder / "old", manifest, f"{top}\n{PROBE}{WAITER}")

    sup.deploy(version(1, "import big"))
    run = runs.start(sup, "old", "wait")
    runs.reaches(sup, run, "waiting")
    sup.deploy(version(2, "import big"))
    assert restart(sup, "old")
    template = evaluate(sup, "old", "big.LOADED_IN")
    failed = sup.try_deploy(version(3, "import big\nraise ValueError('a typo')"))
    assert "ValueError: a typo" in failed.text
    assert durable.answer(sup, run, True).is_success
    assert durable.output(sup, run) == "1"
    assert restart(sup, "old") and evaluate(sup, "old", "big.LOADED_IN") == template
