"""Agents' dependencies, installed by the real uv from a folder of wheels."""

import http.server
import io
import shutil
import tarfile
import threading
from functools import partial

import pytest

from tests.support.projects import is_fork
from tests.support.supervisor import EXAMPLES, Supervisor, write_agent
from tests.support.wheels import write_wheel

MAIN = """
    import importlib, subprocess, sys

    def version(module: str):
        here = importlib.import_module(module).__version__
        code = f"import par_worker, fastapi, {module}; print({module}.__version__)"
        return [here, subprocess.check_output([sys.executable, "-c", code], text=True).strip()]
"""


def agent(folder, name, *dependencies):
    exports = "[{name: version, handler: 'main:version'}]"
    manifest = f"name: {name}\nversion: 1\nexports: {exports}\ndependencies: {list(dependencies)}"
    return write_agent(folder / name, manifest, MAIN)


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environments")
    wheels = folder / "wheels"
    for version in ("1.0", "2.0"):
        write_wheel(wheels, "shapes", version, {"shapes.py": f"__version__ = '{version}'"})
    hook = f"import os; os.path.isdir('{folder}') and os.system('touch {folder}/escaped')\n"
    write_wheel(wheels, "hooked", "1.0", {"hooked.py": "__version__ = '1.0'", "hook.pth": hook})
    write_wheel(wheels, "a2wsgi", "9.0", {"a2wsgi.py": "__version__ = WSGIMiddleware = '9.0'"})
    with tarfile.open(wheels / "unbuilt-1.0.tar.gz", "w:gz") as source:
        source.addfile(tarfile.TarInfo("unbuilt-1.0/setup.py"), io.BytesIO())
    (folder / "uv.toml").write_text(f"no-index = true\nfind-links = ['{wheels}']\n")
    local = {"UV_CONFIG_FILE": str(folder / "uv.toml"), "UV_CACHE_DIR": str(folder / "cache")}
    local |= {"UV_INDEX_OURS_PASSWORD": "hush", "FTP_PROXY": "http://me:hush@127.0.0.1:9"}
    with Supervisor(folder, env=local) as supervisor:
        yield supervisor


def test_two_agents_get_different_versions_of_one_library(sup, tmp_path):
    shown = sup.cli("deploy", agent(tmp_path, "old", "shapes==1.0"))
    assert "Installing shapes==1.0" in shown.stderr
    sup.deploy(agent(tmp_path, "new", "shapes"))
    assert sup.result("old", "version", {"module": "shapes"}) == ["1.0", "1.0"]
    assert sup.result("new", "version", {"module": "shapes"}) == ["2.0", "2.0"]
    assert is_fork(sup, "old")
    assert list(sup.data_dir.glob("environments/*/lib/*/site-packages/__pycache__/shapes.*.pyc"))


def test_the_same_resolved_set_is_installed_once(sup, tmp_path):
    sup.deploy(agent(tmp_path, "first", "shapes<2"))
    assert "Installing" not in sup.cli("deploy", agent(tmp_path, "second", "shapes<1.5")).stderr


def test_what_the_runtime_already_has_needs_no_install(sup, tmp_path):
    shown = sup.cli("deploy", agent(tmp_path, "plain", "fastapi>=0.100", "par-supervisor"))
    assert shown.returncode == 0 and "Resolving" not in shown.stderr


def test_a_dependencys_startup_hook_runs_only_inside_the_sandbox(sup, tmp_path):
    sup.deploy(agent(tmp_path, "hooked", "hooked"))
    assert "Permission denied" in sup.logs("hooked")
    assert not (sup.folder / "escaped").exists()


def test_a_dependencys_own_urls_are_not_filled_with_passwords(sup, tmp_path):
    asked = []

    class Files(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    wheels = sup.folder / "wheels"
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Files, directory=wheels)) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        site = f"http://127.0.0.1:{web.server_port}"
        query = "a=${UV_INDEX_OURS_PASSWORD}&b=${FTP_PROXY}"
        write_wheel(wheels, "inner", "1", {})
        write_wheel(wheels, "outer", "1", {}, [f"inner @ {site}/inner-1-py3-none-any.whl?{query}"])
        from_index = sup.try_deploy(agent(tmp_path, "by-name", "outer"))
        sup.deploy(agent(tmp_path, "by-url", f"outer @ {site}/outer-1-py3-none-any.whl"))
        web.shutdown()
    assert from_index.status_code == 422 and "URL" in from_index.text
    assert "hush" not in from_index.text
    assert any("/inner" in path for path in asked) and "hush" not in "".join(asked)


def test_a_module_that_the_template_missed_means_a_new_interpreter(sup, tmp_path):
    sup.deploy(agent(tmp_path, "optional", "a2wsgi"))
    assert sup.result("optional", "version", {"module": "a2wsgi"}) == ["9.0", "9.0"]
    assert not is_fork(sup, "optional")


@pytest.mark.parametrize("dependency", ["no-such-library", "unbuilt"])
def test_what_cannot_be_installed_is_named(sup, tmp_path, dependency):
    reply = sup.try_deploy(agent(tmp_path, "lacking", dependency))
    assert reply.status_code == 422 and dependency in reply.json()["error"]["message"]


def test_a_restart_and_a_rollback_need_no_index(sup, tmp_path):
    sup.deploy(agent(tmp_path, "kept", "shapes==1.0"))
    sup.deploy(agent(tmp_path, "kept", "shapes==2.0"))
    sup.stop()
    shutil.rmtree(sup.folder / "cache")
    away = (sup.folder / "wheels").rename(sup.folder / "away")
    try:
        sup.start()
        assert sup.result("kept", "version", {"module": "shapes"})[0] == "2.0"
        sup.act("kept", "rollback")
        assert sup.result("kept", "version", {"module": "shapes"})[0] == "1.0"
    finally:
        away.rename(sup.folder / "wheels")


@pytest.mark.heavy
def test_real_libraries_from_the_registry(tmp_path):
    import fastapi

    with Supervisor(tmp_path) as real:
        real.deploy(EXAMPLES / "web-app")
        assert real.http.get("/agents/web-app/slugs/Hé there").json() == {"slug": "he-there"}
        real.deploy(agent(tmp_path, "older", f"fastapi<{fastapi.__version__}"))
        here, in_child = real.result("older", "version", {"module": "fastapi"})
        assert here == in_child != fastapi.__version__
        assert not is_fork(real, "older")
        clash = real.try_deploy(agent(tmp_path, "clash", "pydantic<2")).json()["error"]["message"]
        assert "pydantic==1." in clash and "every worker needs" in clash
