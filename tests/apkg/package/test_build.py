import io
import os
import random
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from apkg_tools.errors import PackageError
from apkg_tools.package.archive import unpack
from apkg_tools.package.build import build_package, write_package
from apkg_tools.package.ignore import source_files
from apkg_tools.package.signing import generate_keys
from apkg_tools.package.source import check_source

BARE = "name: a\nversion: 1\n"


def packed(folder):
    return [str(path) for path in source_files(folder) if path.name[0] != "."]


def test_litter_and_secrets_are_never_packed(folder_of, tmp_path):
    litter = [
        *(".venv/lib/a.py", "env/pyvenv.cfg", "env/a.py", ".git/HEAD", "src/__pycache__/a.pyc"),
        *(".env", "src/.env.local", "old-1.apkg", "old-1.apkg.sha256", "._main.py"),
    ]
    folder = folder_of(files={**dict.fromkeys(litter, "A=1"), ".apkgignore": "!**\n"})
    generate_keys(folder / "me")
    os.mkfifo(folder / "pipe")
    warnings = []
    with tarfile.open(build_package(folder, tmp_path, warn=warnings.append), "r:gz") as archive:
        names = [name.removeprefix("sample-1.0.0") for name in archive.getnames()]
    assert names == ["", "/.apkgignore", "/agent.yaml", "/main.py", "/me.pub"]
    assert warnings[0].startswith(".env: never packed")


def test_ignore_files_nest_and_apkgignore_has_the_last_word(folder_of):
    files = "a.log dist/app.js dist/b.log sub/keep.log sub/data sub/x/data raw/big/1 top e\u0301"
    rules = {
        ".gitignore": "*.log\ndist/\n",
        "sub/.gitignore": "!keep.log\n/data\n",
        ".apkgignore": "!dist\r\nraw\\big\r\n./top\r\né\r\n".encode("utf-16"),
    }
    folder = folder_of(files=dict.fromkeys(files.split(), "") | rules)
    assert packed(folder) == ["agent.yaml", "dist/app.js", "main.py", "sub/keep.log", "sub/x/data"]


def test_gitignore_is_read_as_git_reads_it(folder_of):
    files = ["x.py", "b", "a/x.py", "a/y", "a/a/b", "a/a/x.py", "a/b/a", "a/b/c/y", "c/a/y", "c/b"]
    patterns = ["*", "*/", "**", "a", "a/", "/a", "a/*", "a/**", "a/**/", "**/b", "b/", "*.py"]
    patterns += ["/*", "a/*/", "a/**/y", "c/a", "?", "a/b/*"]
    folder = folder_of(files=dict.fromkeys(files, ""))
    git = ["git", "-C", folder, "-c", "core.excludesFile=/dev/null"]
    subprocess.run([*git, "init", "-q"], check=True)
    chance = random.Random(1)
    for _ in range(150):
        rules = {}
        for name in (".gitignore", "a/.gitignore"):
            chosen = chance.sample(patterns, chance.randrange(4))
            rules[name] = "\n".join(chance.choice(["", "!"]) + pattern for pattern in chosen)
            (folder / name).write_text(rules[name])
        listed = subprocess.check_output([*git, "ls-files", "-o", "--exclude-standard"], text=True)
        assert [str(path) for path in source_files(folder)] == sorted(listed.split()), rules


def test_the_same_source_gives_the_same_bytes(folder_of, tmp_path):
    files = {"b/c.txt": "c", "a.txt": "a", "é" * 80: "long"}
    first, second = folder_of(files=files), folder_of(files=dict(reversed(files.items())))
    for path in second.rglob("*"):
        os.utime(path, (1, 1))
        path.chmod(0o700 if path.is_dir() else 0o600)
        if os.getuid() == 0:
            os.chown(path, 1234, 1234)
    key, _ = generate_keys(tmp_path / "me")
    subprocess.run(
        [Path(sys.executable).with_name("apkg"), "build", second, "-o", "two.apkg", "--sign", key],
        cwd=tmp_path,
        env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "TZ": "Asia/Tokyo"},
        umask=0o077,
        check=True,
    )
    assert build_package(first, tmp_path, key).read_bytes() == (tmp_path / "two.apkg").read_bytes()
    write_package(second, stream := io.BytesIO())
    assert build_package(first, tmp_path).read_bytes() == stream.getvalue()


@pytest.mark.parametrize(
    ("output", "expected"),
    [("dist", "dist/sample-1.0.0.apkg"), ("new/a b.tgz", "new/a b.tgz"), ("", "sample-1.0.0.apkg")],
)
def test_output_inside_the_source_is_not_packed_next_time(folder_of, output, expected):
    folder = folder_of()
    first = build_package(folder, folder / output).read_bytes()
    package = build_package(folder, folder / output)
    assert package == folder / expected and package.read_bytes() == first
    subprocess.run(["sha256sum", "-c", f"{package.name}.sha256"], cwd=package.parent, check=True)


def test_links_and_exec_bits_survive(folder_of, tmp_path):
    folder = folder_of(files={"bin/tool": "#!/bin/sh"})
    (folder / "bin/tool").chmod(0o700)
    (folder / "tools").symlink_to(folder / "bin")
    unpack(build_package(folder, tmp_path), tmp_path / "out")
    assert os.readlink(tmp_path / "out/tools") == "bin"
    assert (tmp_path / "out/tools/tool").stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize(
    ("target", "cause"),
    [("..", "is outside the folder"), (".env", "is not packed"), ("link", "is not packed")],
)
def test_a_link_to_what_is_not_packed(folder_of, tmp_path, target, cause):
    folder = folder_of(files={".env": ""})
    (folder / "link").symlink_to(target)
    with pytest.raises(PackageError, match=f"link: a link to .*{cause}"):
        build_package(folder, tmp_path / "dist")
    assert not (tmp_path / "dist").exists()


@pytest.mark.parametrize(
    ("rule", "fix"), [("main.py", "!main.py"), ("web/", "!web"), ("*.txt", "!requirements.txt")]
)
def test_ignoring_what_the_agent_needs_is_an_error_whose_fix_works(folder_of, rule, fix):
    files = {".gitignore": rule, "web/dist/index.html": "", "requirements.txt": ""}
    folder = folder_of("ui: web/dist", files)
    with pytest.raises(PackageError, match=f"add `{fix}` to .apkgignore"):
        check_source(folder)
    (folder / ".apkgignore").write_text(fix)
    assert check_source(folder).warnings == []


@pytest.mark.parametrize(
    ("reference", "files"),
    [
        ("m:f", {"m.py": "raise SystemExit\nasync def f(): ..."}),
        ("m:f", {"src/m.py": "try:\n    from x import y as f\nexcept ImportError:\n    pass"}),
        ("src.p.m:f", {"src/p/m.py": "f: object = 1"}),
        ("p:server.app", {"p/__init__.py": "\ufeffserver, other = 1, '\\d'"}),
    ],
)
def test_code_is_found_without_running_it(folder_of, reference, files):
    assert check_source(folder_of(f"app: {reference}", files, head=BARE)).warnings == []


@pytest.mark.parametrize(
    ("reference", "files", "expected"),
    [
        ("main:gret", {}, "agent.yaml:3: app: main.py has no `gret`. Did you mean `greet`?"),
        ("mian:greet", {}, "agent.yaml:3: app: the package has no mian.py. Did you mean `main`?"),
        ("m:f", {"m.py": "class A:\n    def f(self): ..."}, "m.py has no `f`"),
        ("p.m:f", {"p/__init__.py": "", "requirements.txt": "a"}, "the package has no p/m.py"),
        ("m:f", {"m.py": "\ndef f(:"}, "m.py:2: not valid Python"),
        ("m:f", {"m.py": "def f():\n    await x"}, "m.py:2: not valid Python"),
        ("m:f", {"m.py": "def f(): ...".encode("utf-16")}, "m.py"),
        ("p.m:f", {"p/__init__.py": "(", "p/m.py": "f = 1"}, "p/__init__.py:1: not valid Python"),
    ],
)
def test_missing_or_broken_code_is_an_error(folder_of, reference, files, expected):
    with pytest.raises(PackageError) as caught:
        check_source(folder_of(f"app: {reference}", files, head=BARE))
    assert expected in str(caught.value)


@pytest.mark.parametrize(
    "files",
    [
        {"m.py": "from x import *"},
        {"m.py": "def __getattr__(name): ..."},
        {"m.py": "globals()['f'] = 1"},
        {"requirements.txt": "some-library"},
    ],
)
def test_what_cannot_be_seen_is_only_a_warning(folder_of, files):
    (warning,) = check_source(folder_of("app: m:f", files, head=BARE)).warnings
    assert warning.startswith("agent.yaml:3: app: ")
