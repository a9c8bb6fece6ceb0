"""A project that builds its own package keeps one template from version to version."""

import contextlib
import os
from pathlib import Path

import pytest

from tests.supervisor.cli.test_dev import Dev
from tests.support import durable, runs
from tests.support.projects import pyproject
from tests.support.supervisor import Supervisor, package_bytes, wait_until, write_agent
from tests.support.templates import PROBE, evaluate, is_fork, offer_big, restart
from tests.support.wheels import write_wheel

pytestmark = pytest.mark.heavy
LIBRARIES = {
    "pluggable.py": "from importlib.metadata import entry_points\n"
    "FOUND = [each.name for each in entry_points(group='demo')]",
    "space/theirs.py": "",
    "optional.py": "try:\n    import speedup\nexcept ImportError:\n    speedup = None",
}
# As in a manylinux wheel with a native program: its script looks for it in site-packages.
NATIVE = {
    "native.scripts/program": "found",
    "native-1.data/scripts/native": "#!python\nimport sysconfig\n"
    "print(open(sysconfig.get_path('platlib') + '/native.scripts/program').read())",
}
# It needs no index. The wheel holds what is in wheel/, which only the build makes importable.
BACKEND = """
import pathlib, shutil

def build_wheel(folder, *_, **__):
    name = next(pathlib.Path("wheel").glob("*.dist-info")).stem + "-py3-none-any.whl"
    shutil.move(shutil.make_archive(f"{folder}/made", "zip", "wheel"), f"{folder}/{name}")
    return name
"""
BUILD = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
MAIN = """
import big, own
import subprocess
from importlib import metadata
from par_worker import Context

def seen():
    scripts = metadata.entry_points(group="console_scripts")
    return {
        "template": big.LOADED_IN if big.LOADED_IN != os.getpid() else None,
        "code": own.VERSION if own.LOADED_IN == os.getpid() else "loaded elsewhere",
        "metadata": [each.version for each in metadata.distributions(name="own")],
        "entry points": [each.name for each in scripts if each.module == "own"],
    }

def programs():
    commands = [f"say{own.VERSION}"], [sys.executable, "-c", "import own; own.say()"]
    return [subprocess.check_output(each, text=True).split()[-1] for each in commands]

async def wait(ctx: Context):
    await ctx.run.ask("go", "Go?", schema=bool)
    return seen()
"""


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    write_wheel(folder / "wheels", "native", "1", NATIVE)
    with Supervisor(folder, env=offer_big(folder, LIBRARIES)) as supervisor:
        yield supervisor


def project(sup, name, version, top="", points="", more=None, keys=""):
    """Its package is `own`, with a script that is named after the version."""
    exports = "[{name: evaluate, handler: 'main:evaluate'}, {name: wait, handler: 'main:wait',"
    manifest = f"name: {name}\nversion: '{version}'\nexports: {exports} durable: true}}]\n"
    info = f"own-{version}.dist-info"
    wheel = {
        "own.py": f"import big, os\n{top}\nVERSION, LOADED_IN = {version}, os.getpid()\n"
        "def say(): print(VERSION)",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: own\nVersion: {version}\n"
        "Requires-Dist: big\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
        f"{info}/entry_points.txt": f"[console_scripts]\nsay{version} = own:say\n{points}",
    } | (more or {})
    files = {f"wheel/{path}": text for path, text in wheel.items()}
    files["backend.py"] = BACKEND
    files["pyproject.toml"] = pyproject("own", "big", more=BUILD).replace("1.0", str(version))
    manifest += f"environment: {{OF: {name}}}\n{keys}"
    return write_agent(sup.folder / f"{name}{version}", manifest, MAIN + PROBE, files)


def as_fork(template, version):
    own = {"code": version, "metadata": [str(version)], "entry points": [f"say{version}"]}
    return {"template": template, **own}


def test_every_version_is_a_fork_of_one_template_and_sees_only_itself(sup):
    def check(version):
        assert evaluate(sup, "app", "seen()") == as_fork(template, version)

    sup.deploy(project(sup, "app", 1))
    first = Path(evaluate(sup, "app", "sys.prefix"))
    path = evaluate(sup, "app", "sys.path")
    assert restart(sup, "app") and evaluate(sup, "app", "sys.path") == path
    template = evaluate(sup, "app", "big.LOADED_IN")
    check(1)

    sup.deploy(project(sup, "app", 2))
    check(2)
    assert evaluate(sup, "app", "programs()") == ["2", "2"]
    assert evaluate(sup, "app", f"open('{first}/pyvenv.cfg').read()") == "Permission denied"
    copy = evaluate(sup, "app", "sys.prefix")
    sup.act("app", "rollback")
    check(1)
    wait_until(lambda: not os.path.exists(copy))

    canary = package_bytes(project(sup, "app", 3))
    assert sup.http.post("/v1/agents", params={"canary": 50}, content=canary).is_success
    for version in (1, 3):
        wanted = as_fork(template, version)
        wait_until(lambda it=wanted: evaluate(sup, "app", "seen()") == it)
    sup.act("app", "promote")

    # Version 1 is now neither current nor the one before. The template was made for it.
    sup.deploy(project(sup, "app", 4))
    wait_until(lambda: not first.exists(), 120)
    sup.act("app", "restart")
    check(4)
    assert evaluate(sup, "app", "programs()") == ["4", "4"]

    run = runs.start(sup, "app", "wait")
    runs.reaches(sup, run, "waiting")
    sup.configure("app", {"idle_timeout": "0.2s"})
    sup.wait_for_state("app", "idle")
    assert durable.answer(sup, run, True).is_success
    assert durable.output(sup, run) == as_fork(template, 4)


def test_a_save_under_dev_is_a_fork_unless_built_code_drops_an_import(sup):
    folder = project(sup, "edited", 1, "import space.theirs")
    own = folder / "wheel/own.py"

    def save(old, new):
        (sup.folder / "saved").write_text(own.read_text().replace(old, new))
        (sup.folder / "saved").replace(own)

    with contextlib.closing(Dev(folder, sup.env)) as dev:
        dev.wait_for("edited 1 is running")
        assert restart(sup, "edited")
        save("import space.theirs", "import space.theirs\nSAVED = True")
        wait_until(lambda: evaluate(sup, "edited", "hasattr(own, 'SAVED')"), 120)
        assert evaluate(sup, "edited", "seen()['template']")
        save("import space.theirs\nSAVED = True", "")
        wait_until(lambda: not evaluate(sup, "edited", "hasattr(own, 'SAVED')"), 120)
        assert evaluate(sup, "edited", "'space' in sys.modules") is False


def test_a_library_that_searches_entry_points_finds_a_new_plugin(sup):
    sup.deploy(project(sup, "plugged", 1, "import pluggable"))
    assert restart(sup, "plugged") and not sup.status("plugged")["template"]["limited_by"]
    sup.deploy(project(sup, "plugged", 2, "import pluggable", "[demo]\nmine = own:say"))
    assert evaluate(sup, "plugged", "own.pluggable.FOUND") == ["mine"]
    assert restart(sup, "plugged")
    assert evaluate(sup, "plugged", "own.pluggable.FOUND") == ["mine"]


def test_a_project_can_add_to_a_librarys_package(sup):
    """Its folder then has the libraries' files too, as every built project's once had."""
    sup.deploy(project(sup, "joined", 1, "import big.mine", more={"big/mine.py": "VALUE = 1"}))
    assert not is_fork(sup, "joined")
    assert restart(sup, "joined") and evaluate(sup, "joined", "big.mine.VALUE") == 1


def test_a_library_finds_an_optional_module_that_a_new_version_brings(sup):
    sup.deploy(project(sup, "sped", 1, "import optional"))
    assert restart(sup, "sped")
    sup.deploy(project(sup, "sped", 2, "import optional", more={"speedup.py": ""}))
    assert evaluate(sup, "sped", "own.optional.speedup is not None")


def test_it_also_finds_one_that_lies_unbuilt_beside_main(sup):
    sup.deploy(project(sup, "beside", 1, "import optional"))
    assert restart(sup, "beside")
    (folder := project(sup, "beside", 2, "import optional")).joinpath("speedup.py").touch()
    sup.deploy(folder)
    assert evaluate(sup, "beside", "own.optional.speedup is not None")


def test_the_paths_that_setup_wrote_down_work_after_an_upgrade(sup):
    setup = "setup: ln -s $PWD/agent.yaml code; ln -s $VIRTUAL_ENV/pyvenv.cfg venv"
    read = "all(open(f'{os.path.dirname(__file__)}/{it}').read() for it in ('code', 'venv'))"
    for version in (1, 2):
        sup.deploy(project(sup, "prepared", version, keys=setup))
        assert evaluate(sup, "prepared", read) is True
        assert restart(sup, "prepared") and evaluate(sup, "prepared", read) is True


def test_a_librarys_script_finds_its_native_program(sup):
    sup.deploy(project(sup, "wrapped", 1, keys="dependencies: [native]"))
    assert evaluate(sup, "wrapped", "subprocess.getoutput('native')") == "found"


def test_a_command_has_the_project_and_its_libraries_in_one_site_packages(sup):
    folder = project(sup, "served", 1)
    (folder / "agent.yaml").write_text("name: served\nversion: '1'\ncommand: python serve.py")
    (folder / "serve.py").write_text(
        "import http.server as web, os, site\nos.chdir(site.getsitepackages()[0])\n"
        "address = '127.0.0.1', int(os.environ['PORT'])\n"
        "web.HTTPServer(address, web.SimpleHTTPRequestHandler).serve_forever()"
    )
    sup.deploy(folder)
    for path in ("own.py", "big/part1.py"):
        assert sup.http.get(f"/agents/served/{path}").status_code == 200
