"""Running processes keep the code that they began with, whatever is installed meanwhile."""

import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.installed import install_par
from tests.support.supervisor import Supervisor, wait_until, write_agent

MANIFEST = "{name: late, version: 1.0.0, exports: [{name: load, handler: 'main:load'}]}"
MAIN = """
import importlib, os, sys

def load(module: str):
    assert module not in sys.modules
    return {"file": importlib.import_module(module).__file__, "pid": os.getpid()}
"""
BROKEN = "raise RuntimeError('the new code')\n"


@pytest.mark.parametrize("meanwhile", ["unlink()", "write_text('kept = False')", "write_text('(')"])
def test_a_file_that_changes_just_as_it_is_imported_comes_from_the_snapshot(tmp_path, meanwhile):
    site, snapshot = tmp_path / "site", tmp_path / "snapshot"
    write_agent(site, "", files={"library.py": "kept = True"})
    shutil.copytree(site, snapshot)
    (snapshot / "sources").write_text(str(site))
    program = f"""if True:
        import importlib.util, pathlib, sys
        from par_wire.snapshot import use_snapshot
        sys.path.insert(0, {str(site)!r})
        use_snapshot({str(snapshot)!r})
        spec = importlib.util.find_spec("library")
        pathlib.Path(sys.path[0], "library.py").{meanwhile}
        spec.loader.exec_module(library := importlib.util.module_from_spec(spec))
        assert library.kept
    """
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.heavy
@pytest.mark.timeout(600)
def test_workers_keep_their_code_and_the_supervisor_starts_more_of_it(tmp_path):
    site = install_par(tmp_path / "venv")
    command = [str(tmp_path / "venv/bin/par-supervisor")]
    with Supervisor(tmp_path, command=command, env={"PAR_NO_CODE_SNAPSHOT": "0"}) as sup:

        def load(module):
            return sup.result("late", "load", {"module": module})

        def snapshots():
            return [path.parent for path in sup.data_dir.glob("code/*/sources")]

        sup.deploy(write_agent(tmp_path / "agent", MANIFEST, MAIN))
        (snapshot,) = wait_until(snapshots, 300, sup.output)
        first = load("par_worker.edits")
        assert first["file"] == str(site / "par_worker/edits.py")

        (site / "par_worker/python_exec.py").write_text(BROKEN)
        (site / "jinja2/utils.py").rename(tmp_path / "utils.py")
        (site / "jinja2/utils.py").write_text(BROKEN)
        for module in ("par_worker.python_exec", "jinja2.utils"):
            assert load(module)["file"].startswith(str(snapshot))

        # As `uv tool install --reinstall` does, with a wheel that can't be imported.
        site.rename(tmp_path / "old")
        (site / "par_worker").mkdir(parents=True)
        (site / "par_worker/__init__.py").write_text(BROKEN)
        assert load("cronsim") == {"file": f"{snapshot}/cronsim/__init__.py", "pid": first["pid"]}
        children = psutil.Process(sup.process.pid).children()
        (template,) = [child for child in children if child.name() == "par-template"]
        os.kill(template.pid, signal.SIGKILL)
        sup.act("late", "restart")
        assert load("pathspec")["pid"] != first["pid"]

        sup.stop()
        site.rename(tmp_path / "broken")
        (tmp_path / "old").rename(site)
        sup.start()
        wait_until(lambda: len(snapshots()) == 1 and not snapshot.exists(), 300, sup.output)
