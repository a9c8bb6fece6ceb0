"""What is deleted from the data folder while serving is made again."""

import shutil
import uuid

import pytest

from tests.supervisor.store.damage import package_folder
from tests.support.supervisor import Supervisor, wait_until, write_agent
from tests.support.wheels import write_wheel

pytestmark = pytest.mark.heavy
MANIFEST = """
    name: drawer
    version: 1
    dependencies: [shapes]
    exports: [{name: draw, handler: "main:draw"}]
"""
MAIN = """
    def draw() -> str:
        import colours, shapes
        return f"{colours.BEST} {shapes.BEST}"
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repair")
    write_wheel(folder / "wheels", "shapes", "1.0", {"shapes.py": "BEST = 'circle'"})
    (folder / "uv.toml").write_text(f"no-index = true\nfind-links = ['{folder}/wheels']\n")
    write_agent(folder / "drawer", MANIFEST, MAIN, {"colours.py": "BEST = 'red'"})
    with Supervisor(folder, env={"UV_CONFIG_FILE": str(folder / "uv.toml")}) as sup:
        yield sup


@pytest.fixture
def sup(shared):
    redeploy(shared)
    code = package_folder(shared, shared.status("drawer"))
    wait_until((code / "settled").exists)  # Or bytecode would be written while a test deletes.
    wait_until(lambda: not shared.status("drawer")["draining"])
    return shared


def redeploy(sup):
    sup.deploy(sup.folder / "drawer")


def delete(sup, pattern):
    """Moved out first, since PAR may be clearing up inside it."""
    paths = list(sup.data_dir.glob(pattern))
    assert paths
    for path in paths:
        moved = path.rename(sup.folder / uuid.uuid4().hex)
        shutil.rmtree(moved, ignore_errors=True) if moved.is_dir() else moved.unlink()


REBUILT = [
    "environments",
    "environments/resolved",
    "environments/*/lib/*/site-packages/shapes.py",
    "packages/*/code",
    "tmp",
    "logs",
    "workspaces",
]


@pytest.mark.parametrize("pattern", [*REBUILT, "packages", "packages/*/code/colours.py"])
def test_a_deploy_repairs_it(sup, pattern):
    delete(sup, pattern)
    redeploy(sup)
    assert sup.result("drawer", "draw") == "red circle"
    assert "Started 1" in sup.logs("drawer")
    assert sup.http.post("/v1/backup").status_code == 200


@pytest.mark.parametrize("pattern", REBUILT)
def test_a_restart_repairs_it(sup, pattern):
    delete(sup, pattern)
    sup.act("drawer", "restart")
    assert sup.result("drawer", "draw") == "red circle"


def test_a_wake_rebuilds_an_environment_with_the_versions_that_it_had(sup):
    sup.configure("drawer", {"idle_timeout": "100ms"})
    sup.wait_for_state("drawer", "idle")
    write_wheel(sup.folder / "wheels", "shapes", "2.0", {"shapes.py": "BEST = 'square'"})
    try:
        delete(sup, "environments")
        assert sup.result("drawer", "draw") == "red circle"
    finally:
        sup.configure("drawer", {"idle_timeout": None})
    assert list(sup.data_dir.glob("environments/resolved/*.json"))


def test_a_deploy_repairs_altered_code(sup):
    (package_folder(sup, sup.status("drawer")) / "code/colours.py").write_text("BEST = 'grey'")
    redeploy(sup)
    assert sup.result("drawer", "draw") == "red circle"


def test_a_restart_with_no_package_says_to_deploy_again(sup):
    delete(sup, "packages")
    reply = sup.http.post("/v1/agents/drawer/restart")
    assert reply.status_code == 422 and "deploy it again" in reply.text


def test_an_environment_in_use_is_kept_though_its_record_is_gone(sup):
    [marker] = sup.data_dir.glob("environments/*/par-complete")
    delete(sup, "environments/resolved/*")
    delete(sup, "tmp")
    (unused := sup.data_dir / "packages" / ("0" * 64)).mkdir()
    assert sup.http.post("/v1/backup").status_code == 200  # Its end sets off a collection.
    wait_until(lambda: not unused.exists())
    assert marker.exists()
