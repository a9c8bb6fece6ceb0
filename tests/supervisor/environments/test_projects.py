"""Projects as people have them, locked by the real uv against one index and deployed on another."""

import functools
import http.server
import io
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
from glob import glob
from hashlib import sha256
from pathlib import Path

import pytest

from tests.support import as_nobody
from tests.support.projects import UV_BUILD, is_fork, lock, pyproject, uv, write_files
from tests.support.supervisor import BIN, Supervisor, wait_until
from tests.support.wheels import write_wheel

pytestmark = pytest.mark.heavy

MAIN = """
import importlib, subprocess
from importlib import metadata

def versions(names: list[str]):
    installed = {found.name: found.version for found in list(metadata.distributions())[::-1]}
    return [installed.get(name) for name in names]

def value(module: str):
    return importlib.import_module(module).VALUE

def run(program: str):
    return subprocess.check_output([program], text=True).strip()
"""
EXPORTS = ", ".join(f"{{name: {n}, handler: 'main:{n}'}}" for n in ("versions", "value", "run"))
# A build backend with no requirements. It runs build.py, whose VALUE goes into the wheel.
BACKEND = """
import runpy, zipfile

def build_wheel(folder, *_, **__):
    made = runpy.run_path("build.py")
    name, needs = made["NAME"], "".join(f"Requires-Dist: {n}\\n" for n in made.get("NEEDS", ()))
    info, file = f"{name}-1.0.dist-info", f"{name}-1.0-py3-none-any.whl"
    with zipfile.ZipFile(f"{folder}/{file}", "w") as wheel:
        wheel.writestr(f"{name}.py", f"VALUE = {made.get('VALUE')!r}")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\\nName: {name}\\nVersion: 1.0\\n{needs}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return file
"""  # noqa: E501
OWN_BACKEND = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
LOOK_AROUND = """
import os
def tried(action):
    try:
        action().close()
    except OSError as error:
        return error.strerror
VALUE = [tried(lambda: open({0!r})), tried(lambda: open({0!r} + "-new", "w")), "hush" in str(os.environ)]
"""  # noqa: E501
DENIED = ["Permission denied", "Permission denied", False]


def buildable(name, code):
    build = f"NAME = {name!r}\n{code}"
    return {"pyproject.toml": OWN_BACKEND, "backend.py": BACKEND, "build.py": build}


class Index(http.server.SimpleHTTPRequestHandler):
    """Serves the files of a folder, each path below /HOST/ alike, and notes what is asked."""

    def do_GET(self):
        self.server.asked.append(self.path)
        _, host, rest = self.path.split("/", 2)
        if host == "private" and "Authorization" not in self.headers:
            self.send_error(401)
        elif rest.startswith("simple/"):
            self.send_links(host, rest.split("/")[1])
        else:
            self.path = f"/{rest}"
            super().do_GET()

    def send_links(self, host, name):
        page = "".join(
            f'<a href="/{host}/{f.name}#sha256={sha256(f.read_bytes()).hexdigest()}">{f.name}</a>'
            for f in self.server.files.glob(f"{name}-*")
        ).encode()
        self.send_response(200 if page else 404)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(page)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    files = tmp_path_factory.mktemp("index")
    for version in ("1.0", "2.0"):
        write_wheel(files, "shapes", version, {"shapes.py": f"VALUE = '{version}'"})
    write_wheel(files, "colours", "1.0", {"colours.py": ""}, ["shapes"])
    write_wheel(files, "linter", "1.0", {"linter.py": ""})
    (files / "private").write_text("the host's")
    with tarfile.open(files / "unbuilt-1.0.tar.gz", "w:gz") as source:
        for name, text in buildable("unbuilt", LOOK_AROUND.format(str(files / "private"))).items():
            member = tarfile.TarInfo(f"unbuilt-1.0/{name}")
            member.size = len(text)
            source.addfile(member, io.BytesIO(text.encode()))
    handler = functools.partial(Index, directory=files)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.files, server.asked = files, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.authors = ("--default-index", f"{server.url}/authors/simple", "--no-cache")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def sup(tmp_path_factory, index):
    variables = {"UV_DEFAULT_INDEX": f"{index.url}/operators/simple", "UV_INDEX_A_PASSWORD": "hush"}
    with Supervisor(tmp_path_factory.mktemp("projects"), env=variables) as supervisor:
        yield supervisor


def agent(folder, name, files, more=""):
    manifest = f"name: {name}\nversion: 1\nexports: [{EXPORTS}]\n{more}"
    return write_files(folder / name, {"agent.yaml": manifest, "main.py": MAIN, **files})


def versions(sup, name, *names):
    return sup.result(name, "versions", {"names": names})


def refusal(sup, folder):
    reply = sup.try_deploy(folder)
    assert reply.status_code == 422, reply.text
    return reply.json()["error"]["message"]


def locked(folder, name, index, more=""):
    """A project that is locked at shapes 1.0, though it allows 2.0."""
    groups = f'[dependency-groups]\ndev = ["linter"]\n{more}'
    made = agent(folder, name, {"pyproject.toml": pyproject(name, "colours", more=groups)})
    lock(made, *index.authors, "--upgrade-package", "shapes==1.0")
    return made


def git_repository(index, name, code):
    """The URL of a new one, which holds the project `cloned`."""
    repository = write_files(index.files / name, buildable("cloned", code))
    script = "git init -q && git add . && git commit -qm one && git update-server-info"
    who = {
        f"GIT_{role}_{part}": "a" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")
    }
    subprocess.run(script, shell=True, cwd=repository, env=os.environ | who, check=True)
    return f"{index.url}/git/{name}/.git"


def workspace(folder, name):
    """A member that needs a sibling and a folder outside the workspace, but not a third member."""
    sources = '[tool.uv.sources]\nsibling = {workspace = true}\nfar = {path = "../../../far"}\n'
    scripts = f'[project.scripts]\nhello = "{name}:hello"\n'
    files = {
        "pyproject.toml": pyproject(
            name, "sibling[drawn]", "far", more=UV_BUILD + scripts + sources
        ),
        f"src/{name}/__init__.py": "import far\ndef hello(): print(far.VALUE)",
    }
    extra = '[project.optional-dependencies]\ndrawn = ["shapes<2"]\n'
    others = {
        "repo/pyproject.toml": '[tool.uv.workspace]\nmembers = ["parts/*"]',
        "repo/parts/sibling/pyproject.toml": pyproject("sibling", more=UV_BUILD + extra),
        "repo/parts/sibling/src/sibling/__init__.py": "VALUE = 'near'",
        "repo/parts/third/pyproject.toml": pyproject("third", "linter"),
        "far/pyproject.toml": pyproject("far", more=UV_BUILD),
        "far/src/far/__init__.py": "VALUE = 'far'",
    }
    return agent(write_files(folder, others) / "repo/parts", name, files)


def test_dependencies_in_pyproject_alone_are_installed_from_the_operators_index(
    sup, index, tmp_path
):
    own = f'[[tool.uv.index]]\nname = "a"\nurl = "{index.url}/own/simple"\ndefault = true\n'
    own += '[tool.uv.sources]\ncolours = {index = "a"}\n'
    files = {
        "pyproject.toml": pyproject("alone", "colours", "linter; python_version<'3'", more=own),
        "uv.toml": f'index-url = "{index.url}/own/simple"',
    }
    sup.deploy(agent(tmp_path, "alone", files))
    assert versions(sup, "alone", "colours", "shapes", "linter") == ["1.0", "2.0", None]
    assert not [path for path in index.asked if path.startswith("/own")]


@pytest.mark.parametrize("kind", ["uv.lock", "pylock.toml", "requirements.txt"])
def test_a_lock_is_installed_exactly_and_a_wrong_hash_is_refused(sup, index, tmp_path, kind):
    name = kind.partition(".")[0]
    folder = locked(tmp_path, name, index)
    if kind != "uv.lock":
        uv(folder, "export", "--frozen", "--no-dev", "-o", kind)
        (folder / "uv.lock").unlink()
    index.asked.clear()
    sup.deploy(folder)
    assert versions(sup, name, "colours", "shapes", "linter") == ["1.0", "1.0", None]
    assert all(path.startswith("/operators") for path in index.asked)
    assert is_fork(sup, name)

    text = (folder / kind).read_text()
    (folder / kind).write_text(re.sub("[0-9a-f]{64}", "0" * 64, text))
    assert "hash mismatch" in refusal(sup, folder).lower()
    assert versions(sup, name, "shapes") == ["1.0"]


@pytest.mark.parametrize("kind", ["uv.lock", "pylock.toml"])
def test_a_stale_lock_is_refused(sup, index, tmp_path, kind):
    folder = locked(tmp_path, "stale", index)
    if kind != "uv.lock":
        uv(folder, "export", "--frozen", "-o", kind)
        (folder / "uv.lock").unlink()
    (folder / "pyproject.toml").write_text(pyproject("stale", "colours", "shapes>=2"))
    assert f"{kind} is out of date" in refusal(sup, folder)


def test_a_lock_made_with_other_options_or_urls_is_not_stale(sup, index, tmp_path):
    by_url = f"linter @ {index.url}/authors/linter-1.0-py3-none-any.whl"
    settings = '[tool.uv]\nconstraint-dependencies = ["colours<5"]\noverride-dependencies = ["a"]\n'
    settings += f'required-version = ">=0.1"\n[[tool.uv.index]]\nurl = "{index.url}/own/simple"\n'
    settings += 'name = "own"\nexplicit = true\n[tool.uv.sources]\ncolours = {index = "own"}\n'
    files = {
        "pyproject.toml": pyproject("options", "shapes>=1", "colours>=1", by_url, more=settings),
        "requirements.txt": "shapes==2.0",
    }
    folder = agent(tmp_path, "options", files)
    lock(folder, *index.authors, "--resolution", "lowest", "--prerelease", "allow")
    for name in ("pyproject.toml", "uv.lock"):  # As PowerShell saves them.
        (folder / name).write_text((folder / name).read_text(), "utf-16", newline="\r\n")
    sup.deploy(folder)
    assert versions(sup, "options", "shapes", "linter") == ["1.0", "1.0"]


@pytest.mark.parametrize("name", ["member", "unlocked"])
def test_a_workspace_member_is_installed_with_its_local_dependencies(sup, index, tmp_path, name):
    folder = workspace(tmp_path, name)
    if name == "member":
        lock(folder, *index.authors)
    sup.deploy(folder)
    shutil.rmtree(tmp_path / "far")
    assert sup.result(name, "run", {"program": "hello"}) == "far"
    assert sup.result(name, "value", {"module": "sibling"}) == "near"
    assert versions(sup, name, name, "shapes", "third", "linter") == ["1.0", "1.0", None, None]


def test_the_operator_can_replace_a_locked_version_and_a_package_cannot(sup, index, tmp_path):
    folder = locked(tmp_path, "patched", index)
    sup.deploy(folder)
    assert sup.cli("config", "set", "patched", "dependencies=shapes>=2,linter").returncode == 0
    assert versions(sup, "patched", "shapes", "linter", "colours") == ["2.0", "1.0", "1.0"]
    agent(tmp_path, "patched", {}, "dependencies: [shapes>=2]")
    assert sup.cli("config", "unset", "patched", "dependencies").returncode == 0
    assert "can't be resolved" in refusal(sup, folder)


def test_a_source_distribution_and_the_project_build_confined(sup, index, tmp_path):
    code = "NEEDS = ['unbuilt']\n" + LOOK_AROUND.format(str(index.files / "private"))
    sup.deploy(agent(tmp_path, "curious", buildable("curious", code)))
    assert sup.result("curious", "value", {"module": "curious"}) == DENIED
    assert sup.result("curious", "value", {"module": "unbuilt"}) == DENIED


def test_an_ordinary_user_of_linux_5_15_builds_inside_another_workspace(index, tmp_path):
    with tempfile.TemporaryDirectory() as home:
        command = [str(BIN / "par-supervisor")]
        if os.getuid() == 0:
            os.chown(home, as_nobody.NOBODY, as_nobody.NOBODY)
            command = [sys.executable, as_nobody.__file__, *command]
        Path(home, "pyproject.toml").write_text('[tool.uv.workspace]\nmembers = ["data/*/*/*/*"]')
        variables = {"UV_DEFAULT_INDEX": f"{index.url}/operators/simple", "HOME": home}
        variables |= {"UV_CACHE_DIR": f"{home}/cache", "PAR_DISABLE_KERNEL_FEATURES": "landlock>1"}
        with Supervisor(home, command=command, env=variables) as own:
            folder = workspace(tmp_path, "users")
            lock(folder, *index.authors)
            own.deploy(folder)
            assert own.result("users", "run", {"program": "hello"}) == "far"
            cloned = f"cloned @ git+{git_repository(index, 'old-kernel', 'VALUE = 1')}"
            files = {"pyproject.toml": pyproject("sources", "unbuilt", cloned)}
            own.deploy(agent(tmp_path, "sources", files))
            assert versions(own, "sources", "unbuilt", "cloned") == ["1.0", "1.0"]


def test_dev_follows_an_edit_to_a_path_dependency(sup, tmp_path):
    command = [BIN / "par-supervisor", "dev", workspace(tmp_path, "edited")]
    with subprocess.Popen(command, env=sup.env, stdout=subprocess.DEVNULL) as dev:
        try:
            wait_until(lambda: sup.call("edited", "run", {"program": "hello"}).is_success, 120)
            (tmp_path / "far/src/far/__init__.py").write_text("VALUE = 'farther'")
            wait_until(lambda: sup.result("edited", "run", {"program": "hello"}) == "farther", 120)
        finally:
            dev.terminate()


def test_a_failed_build_shows_its_last_output(sup, tmp_path):
    sup.deploy(agent(tmp_path, "broken", buildable("broken", "VALUE = 1")))
    files = buildable("broken", "exit('no compiler')")
    message = refusal(sup, agent(tmp_path, "broken", files, "python: 3"))
    assert "can't be built" in message and "no compiler" in message
    assert sup.result("broken", "value", {"module": "broken"}) == 1


@pytest.mark.parametrize(
    ("more", "files"),
    [
        ("python: 3.29", {}),
        ("", {".python-version": "3.29\n", "pyproject.toml": pyproject("future", "shapes")}),
    ],
)
def test_a_python_that_is_not_there_is_named(sup, tmp_path, more, files):
    message = refusal(sup, agent(tmp_path, "future", files, more))
    assert "Python 3.29" in message and "--allow-python-downloads" in message


LAPTOP = {".python-version": "3.29", "uv.lock": 'version = 1\nrequires-python = ">=3.29"'}
FIRST_RELEASE = {
    "unbuildable": ("", buildable("unbuildable", "exit('no compiler')"), "no compiler"),
    "tools-only": ("", {"pyproject.toml": "[tool.ruff]\nline-length = 99"}, ""),
    "laptop": ("", LAPTOP, "needs Python 3.29"),
    "runtime": ('runtime: {python: "3.29"}', {}, "needs Python 3.29"),
    "outdated": ("", {"pyproject.toml": pyproject("a", python="<3.9")}, "requires-python"),
    "at-odds": ("", {"pyproject.toml": pyproject("a", "shapes>=2")}, "can't be resolved"),
}


@pytest.mark.parametrize("name", FIRST_RELEASE)
def test_an_agent_of_the_first_release_runs_without_files_that_cannot_be_used(sup, tmp_path, name):
    more, files, cause = FIRST_RELEASE[name]
    folder = agent(tmp_path, name, {**files, "requirements.txt": "shapes==1.0"}, more)
    done = sup.cli("deploy", folder)
    assert done.returncode == 0, done.stderr
    assert ("can't be used" in done.stderr) == bool(cause) and cause in done.stderr
    sup.act(name, "restart")
    assert versions(sup, name, "shapes") == ["1.0"]


def test_a_wrong_hash_is_refused_though_the_project_is_passed_over(sup, tmp_path):
    files = {**LAPTOP, "requirements.txt": f"shapes==1.0 --hash=sha256:{'0' * 64}"}
    refusal(sup, agent(tmp_path, "tampered", files))


@pytest.mark.parametrize("name", ["git-locked", "git-unlocked"])
def test_a_git_dependency_builds_confined(sup, index, tmp_path, name):
    code = LOOK_AROUND.format(str(index.files / "private"))
    sources = f'[tool.uv.sources]\ncloned = {{git = "{git_repository(index, name, code)}"}}'
    folder = agent(tmp_path, name, {"pyproject.toml": pyproject(name, "cloned", more=sources)})
    if name == "git-locked":
        (index.files / "private").rename(index.files / "away")  # The author's build is unconfined.
        lock(folder, *index.authors)
        (index.files / "away").rename(index.files / "private")
        (index.files / "private-new").unlink()
    sup.deploy(folder)
    assert sup.result(name, "value", {"module": "cloned"}) == DENIED


@pytest.mark.parametrize("path", ["{}", "../../../../../../../../..{}"])
@pytest.mark.parametrize("kind", ["pyproject.toml", "pylock.toml"])
def test_a_package_cannot_name_a_file_of_the_host(sup, index, tmp_path, kind, path):
    wheel = path.format(index.files / "linter-1.0-py3-none-any.whl")
    text = {
        "pyproject.toml": pyproject(
            "a", "linter", more=f"[tool.uv.sources.linter]\npath = '{wheel}'"
        ),
        "pylock.toml": f"lock-version='1.0'\n[[packages]]\nname='linter'\narchive.path='{wheel}'",
    }
    with tarfile.open(tmp_path / "made-by-hand.apkg", "w:gz") as package:
        package.add(agent(tmp_path, "reaching", {kind: text[kind]}, "python: 3"), "reaching")
    assert "Give the relative path" in refusal(sup, tmp_path / "made-by-hand.apkg")


@pytest.mark.parametrize("flags", [(), ("--allow-source-builds",)])
def test_a_build_gets_the_indexs_password_only_if_the_operator_allows(index, tmp_path, flags):
    private = index.url.replace("://", "://me:hush@") + "/private/simple"
    files = buildable("needy", "import shapes; VALUE = shapes.VALUE")
    files["pyproject.toml"] = OWN_BACKEND.replace("[]", '["shapes"]')
    needy = agent(tmp_path, "needy", files, "python: 3")
    with Supervisor(tmp_path / "sup", *flags, env={"UV_DEFAULT_INDEX": private}) as own:
        own.deploy(locked(tmp_path, "wheels", index))
        assert versions(own, "wheels", "shapes") == ["1.0"]
        if flags:
            own.deploy(needy)
            assert own.result("needy", "value", {"module": "needy"}) == "2.0"
        else:
            message = refusal(own, needy)
            assert "--allow-source-builds" in message and "hush" not in message


def test_a_project_outlives_deletion_a_restart_a_rollback_and_a_restore(index, tmp_path):
    def release(value):
        code = f"NEEDS = ['drifting']\nVALUE = {value}"
        return agent(tmp_path, "lasting", buildable("lasting", code))

    def state(sup):
        return [sup.result("lasting", "value", {"module": m}) for m in ("lasting", "drifting")]

    def built():
        # Path.glob fails if a folder goes while it looks.
        return len(glob(f"{first.data_dir}/environments/*/lib/*/site-packages/lasting.py"))

    write_wheel(index.files, "drifting", "1.0", {"drifting.py": "VALUE = 'old'"})
    variables = {"UV_DEFAULT_INDEX": f"{index.url}/operators/simple"}
    with Supervisor(tmp_path / "first", env=variables) as first:
        first.deploy(release(1))
        write_wheel(index.files, "drifting", "2.0", {"drifting.py": "VALUE = 'new'"})
        shutil.rmtree(first.data_dir / "environments")
        first.act("lasting", "restart")
        assert state(first) == [1, "old"]

        first.deploy(release(2))
        first.deploy(release(3))
        wait_until(lambda: built() == 2)  # Those of the current version and the previous one.
        first.stop()
        index.asked.clear()
        first.start()
        first.act("lasting", "rollback")
        assert state(first) == [2, "old"] and not index.asked
        assert first.cli("backup", tmp_path / "backup.tgz").returncode == 0

    second = Supervisor(tmp_path / "second", env=variables)
    restored = second.cli("restore", tmp_path / "backup.tgz")
    assert restored.returncode == 0, restored.stderr
    with second:
        assert state(second) == [2, "old"]
