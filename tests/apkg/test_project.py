"""A project's own files, as `apkg` reads and carries them."""

import platform

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from apkg_tools.errors import PackageError
from apkg_tools.package.archive import unpack
from apkg_tools.package.build import build_package
from apkg_tools.package.signing import generate_keys, load_public_key, verify_signature
from apkg_tools.package.source import check_source
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.python_versions import as_range
from apkg_tools.parsing.requirements import RequirementFiles
from apkg_tools.project.carried import LAYOUT_FILE, lay_out
from apkg_tools.project.dependencies import Dependencies
from apkg_tools.reader import Draft
from tests.support.projects import pyproject, write_files

AGENT = {
    "agent.yaml": "name: a\nversion: 1\nexports: [{name: f, handler: main:f}]",
    "main.py": "def f(): ...",
}


@pytest.mark.parametrize(
    ("manifest", "files", "wanted"),
    [
        ("", {}, ">=3.11"),
        ("python: 3.13", {".python-version": "3.12"}, "==3.13.*"),
        ("python: 3.20", {}, "==3.20.*"),
        ("", {".python-version": "\ufeff# ours\r\ncpython@3.12.4 \r\n3.11\r\n"}, "==3.12.4"),
        ("", {"pyproject.toml": pyproject("a", python=">=3.12")}, ">=3.12"),
        ("", {"pyproject.toml": pyproject("a", python=">=3.8")}, ">=3.8,>=3.11"),
        ("", {"uv.lock": 'version = 1\nrequires-python = ">=3.13"\n[options]'}, ">=3.13"),
        ('runtime: {python: ">=3.8"}', {}, ">=3.8,>=3.11"),
    ],
)
def test_the_python_that_is_asked_for(folder_of, manifest, files, wanted):
    draft = Draft(folder_of(manifest, files))
    assert draft.python == wanted and draft.finish().warnings == []


def test_a_command_may_ask_for_an_old_python(folder_of):
    folder = folder_of("command: [a]", {".python-version": "3.9"}, head="name: a\nversion: 1\n")
    assert Draft(folder).python == "==3.9.*"


@pytest.mark.parametrize("version", ["3.9", "my-virtualenv", "/srv/python", "pypy@3.11"])
def test_a_version_file_that_a_worker_cannot_follow_is_ignored(folder_of, version):
    draft = Draft(folder_of(files={".python-version": version}))
    [warning] = draft.finish().warnings
    assert draft.python == ">=3.11" and warning.startswith(".python-version: ignored")


@pytest.mark.parametrize(
    ("manifest", "project", "words"),
    [
        ("python: 3.10", "", "agent.yaml:4: python: exports need Python 3.11"),
        ("python: ./bin/python", "", "is not a version of Python"),
        ("python: 3.11", pyproject("a", python=">=3.12"), "requires Python >=3.12"),
        ("", pyproject("a", python="<3.11"), "exports need Python 3.11"),
        ("", pyproject("a", python="3.12"), "not a range of versions"),
        ("", "[project]\ndependencies = 'regex'", "project.dependencies: Input should be"),
        ("", "[project", "pyproject.toml: not valid TOML"),
        ("", pyproject("a", "b @ file:///srv/b"), "is a local path"),
        ("", pyproject("a", "b", more="[tool.uv.sources]\nb.path = '../b'"), "is not a Python"),
        ("", pyproject("a", "b", more="[tool.uv.sources]\nb.git = 'file:///b'"), "a local path"),
        ("", pyproject("a", "b", more="[tool.uv.sources]\nb.workspace = true"), "no such member"),
    ],
)
def test_what_cannot_work_is_refused_at_the_build(folder_of, manifest, project, words):
    with pytest.raises(PackageError) as caught:
        check_source(folder_of(manifest or "python: 3", {"pyproject.toml": project}))
    assert words in str(caught.value)
    if not manifest:  # As written for the first release, which didn't read the file.
        files = {"pyproject.toml": project, "requirements.txt": "regex"}
        assert words in "".join(check_source(folder_of(files=files)).warnings)


@pytest.mark.parametrize(
    ("manifest", "needs", "listed", "optional"),
    [
        ("", "Pydantic>=2", "", True),
        ("", "unheard-of", "", False),
        ("dependencies: [Unheard_Of]", "unheard-of[a]<2", "", True),
        ("", "unheard-of", "other\n-e .", True),
        ("", "pydantic", "other\n../lib", False),
        ("setup: make", "pydantic", "other", False),
        ("workdir: package", "pydantic", "other", False),
        ('runtime: {python: "3.29"}', "pydantic", "", True),
    ],
)
def test_which_agents_can_do_without_their_project(folder_of, manifest, needs, listed, optional):
    files = {"pyproject.toml": pyproject("a", needs), "requirements.txt": listed}
    assert Draft(folder_of(manifest, files)).finish().manifest.project_optional is optional


def test_new_syntax_is_left_to_the_deploy_if_its_python_is_not_here(folder_of):
    files = {"main.py": "lazy new syntax", "pyproject.toml": pyproject("a", python=">=3.29")}
    [warning] = check_source(folder_of(files=files)).warnings
    assert "lacks Python >=3.29" in warning
    with pytest.raises(PackageError, match="not valid Python"):
        check_source(folder_of(f"python: {platform.python_version()}", {"main.py": "new syntax"}))


def test_dependencies_follow_sources_extras_and_local_projects(tmp_path):
    sources = """
        [project.optional-dependencies]
        unused = ["never"]
        [tool.uv.sources]
        Lib = {path = "../lib"}
        cloned = {git = "https://example.invalid/c", tag = "v1", subdirectory = "s"}
        torch = [{index = "theirs"}]
    """
    extras = '[project.optional-dependencies]\nall = ["lib[Big_One]"]\nbig-one = ["numpy>=2"]'
    files = {
        "a/pyproject.toml": pyproject("a", "lib[all]", "cloned[x]>=1", "torch<3", more=sources),
        "lib/pyproject.toml": pyproject("lib", "six", "par-supervisor", more=extras),
    }
    write_files(tmp_path / "a", AGENT)
    found = Dependencies(Draft(write_files(tmp_path, files) / "a", top=tmp_path).project).follow()
    assert found.local == {tmp_path / "a": False, tmp_path / "lib": True}
    url = "git+https://example.invalid/c@v1#subdirectory=s"
    assert found.remote == ["six", "numpy>=2", f"cloned[x] @ {url}", "torch<3"]


def test_requirements_may_hold_hashes_constraints_and_paths(tmp_path):
    files = {
        "requirements.txt": "a==1 --hash=sha256:AB\n-c c.txt\n-e .[x, y]\n..\\lib ; os_name=='nt'",
        "c.txt": "b<2",
        "pyproject.toml": "",
    }
    listed = RequirementFiles(write_files(tmp_path, files), findings := Findings(""))
    assert (listed.hashes, listed.constraints) == ({"a==1": ["sha256:ab"]}, ["b<2"])
    assert listed.paths == [(".", ["x", "y"], None, True), ("../lib", [], "os_name=='nt'", False)]
    assert not findings.errors + findings.warnings


def test_a_signed_package_carries_what_a_member_needs_and_no_more(tmp_path):
    in_lock = "".join(f"[[package]]\nsource.editable = '{name}'\n" for name in ("a", "b", "c"))
    carried = {
        "pyproject.toml": "[tool.uv]\nworkspace.members = ['*']\nsources.b.workspace = true",
        "uv.lock": f"version = 1\n{in_lock}",
        ".python-version": "3",
        "a/pyproject.toml": pyproject("a", "b"),
        **{f"a/{name}": text for name, text in AGENT.items()},
        "b/pyproject.toml": pyproject("b"),
        "b/.gitignore": "*.log",
        "b/b.py": "",
        "c/pyproject.toml": pyproject("c"),
    }
    left = dict.fromkeys(["notes.txt", "b/.env", "b/big.log", "c/c.py"], "")
    repository = write_files(tmp_path / "repository", carried | left)
    private, public = generate_keys(tmp_path / "release")
    unpack(build_package(repository / "a", tmp_path, private), tmp_path / "unpacked")
    verify_signature(tmp_path / "unpacked", [load_public_key(public)])
    top = tmp_path / "top"
    assert lay_out(tmp_path / "unpacked", top) == top / "a"
    found = {p.relative_to(top).as_posix() for p in top.rglob("*") if p.is_file()}
    assert found - {"a/.apkg-signature.json"} == set(carried)


def test_an_ignored_lock_is_pointed_out(folder_of):
    files = {"pyproject.toml": pyproject("a"), "uv.lock": "version = 1", ".gitignore": "uv.lock"}
    [warning] = check_source(folder_of(files=files)).warnings
    assert "Add `!uv.lock` to .apkgignore" in warning


@pytest.mark.parametrize(
    "layout", ['{"format": 2, "folder": "a"}', '{"format": 1, "folder": "../a"}', "[]", "{"]
)
def test_a_layout_that_is_unknown_or_leaves_its_folder_is_refused(tmp_path, layout):
    with pytest.raises(PackageError, match="can't read it"):
        lay_out(write_files(tmp_path / "package", {LAYOUT_FILE: layout}), tmp_path / "top")


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(["3", "13", "python", ">=", "==", "~=", *".,*/ @-"]), max_size=6))
def test_whatever_passes_as_a_python_is_a_range_and_never_a_path(pieces):
    try:
        versions = as_range("".join(pieces))
    except ValueError:
        return
    assert "/" not in versions and len(SpecifierSet(versions)) <= versions.count(",") + 1
