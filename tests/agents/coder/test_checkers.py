"""ruff, black and mypy, really run."""

import asyncio

import pytest

from par_coder.checks.black import format_files
from par_coder.checks.mypy import check_types, warm_cache
from par_coder.checks.ruff import check_lint, fix_lint
from par_coder.checks.suppressions import check_suppressions
from par_coder.findings import Finding, only_new
from par_worker import AgentError
from tests.agents.coder.samples import ADD, MISTYPED_ADD


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("workspace")


def places(findings):
    return {(finding.filename, finding.code) for finding in findings}


@pytest.mark.heavy
async def test_no_comment_or_stub_hides_a_type_error(workspace):
    files = {
        "whole.py": f"# type: ignore\n{MISTYPED_ADD}",
        "inline.py": f"# mypy: ignore-errors\n{MISTYPED_ADD}",
        "bare.py": MISTYPED_ADD.rstrip() + "  #type:ignore\n",
        "coded.py": MISTYPED_ADD.rstrip() + "  # type: ignore[return-value]\n",
        "stubbed.py": MISTYPED_ADD,
        "stubbed.pyi": "def add(a: int, b: int) -> str: ...\n",
    }
    found = await check_types(files, list(files), workspace)
    assert places(found) == {(name, "return-value") for name in files if name.endswith(".py")}


@pytest.mark.heavy
async def test_the_checkers_neither_run_nor_obey_the_files(workspace, tmp_path):
    ran = tmp_path / "ran"
    program = f"open({str(ran)!r}, 'w').close()\n"
    files = dict.fromkeys(
        ("mypy.py", "ruff.py", "black.py", "sitecustomize.py", "plug.py"), program
    )
    files |= {
        "mypy.ini": "[mypy]\nplugins = plug.py\nignore_errors = True\n",
        "ruff.toml": "exclude = ['*']\nlint.select = []\n",
        "pyproject.toml": "[tool.black]\nskip-string-normalization = true\n",
        ".gitignore": "*\n",
        "--help.py": "# ruff: noqa\nprint(missing, 'x')  # noqa\n",
        "-m.py": MISTYPED_ADD,
    }
    names = ["--help.py", "-m.py"]
    assert places(await check_lint(files, names, [])) == {("--help.py", "F821")}
    assert ("-m.py", "return-value") in places(await check_types(files, names, workspace))
    formatted, _ = await format_files({name: files[name] for name in [*names, "black.py"]}, {})
    assert '"x"' in formatted["--help.py"]
    assert not ran.exists()


@pytest.mark.heavy
async def test_the_warm_cache_is_used_and_never_answers_for_earlier_code(workspace):
    warm = warm_cache(workspace).result()
    stored = {path: path.read_bytes() for path in warm.rglob("*") if path.is_file()}
    assert sum(map(len, stored.values())) > 1_000_000
    assert len(ADD) == len(MISTYPED_ADD)
    right, wrong = await asyncio.gather(
        *(check_types({"a.py": code}, ["a.py"], workspace) for code in (ADD, MISTYPED_ADD))
    )
    assert (places(right), places(wrong)) == (set(), {("a.py", "return-value")})
    assert {path: path.read_bytes() for path in stored} == stored


@pytest.mark.heavy
async def test_types_cross_files_but_a_test_may_pass_a_wrong_one_on_purpose(workspace):
    test = (
        "import pytest\nfrom shop.calc import add\n"
        "def test_add():\n    with pytest.raises(TypeError):\n        add('a', 1)\n    add(1)\n"
    )
    files = {
        "src/shop/calc.py": ADD,
        "tests/test_calc.py": test,
        "old.py": "print 'Python 2'",
        "my-tool/main.py": "",
        "your-tool/main.py": "",
    }
    (finding,) = await check_types(files, ["src/shop/calc.py"], workspace)
    assert (finding.filename, finding.line, finding.code) == ("tests/test_calc.py", 6, "call-arg")


@pytest.mark.heavy
async def test_a_mypy_that_stops_early_is_not_clean(workspace):
    files = {"a.py": ADD, "a/__init__.py": ""}
    (finding,) = await check_types(files, ["a.py"], workspace)
    assert finding.filename is None
    assert "Duplicate module" in finding.message


async def test_ruff_fixes_what_is_safe_and_keeps_a_marked_import():
    files = {"a.py": "import os\nimport readline  # noqa: F401\n\nx = f'a'\n"}
    assert await fix_lint(files, ["a.py"], []) == {
        "a.py": "import readline  # noqa: F401\n\nx = 'a'\n"
    }
    assert (await fix_lint(files, ["a.py"], [], ["F401"]))["a.py"].startswith("import os\n")


async def test_a_ruff_that_gives_no_verdict_is_an_error():
    with pytest.raises(AgentError, match="NOPE"):
        await check_lint({"a.py": ADD}, ["a.py"], ["NOPE"])


async def test_black_leaves_old_untidy_lines_alone():
    old = "a = { 'x':1 }\nb = 2\n"
    files = {"edited.py": old + "c = [ 3 ]\n", "same.py": old, "new.py": old, "bad.py": "def f(:"}
    formatted, findings = await format_files(files, {"edited.py": old, "same.py": old})
    assert formatted == files | {"edited.py": old + "c = [3]\n", "new.py": 'a = {"x": 1}\nb = 2\n'}
    assert [(finding.check, finding.filename) for finding in findings] == [("black", "bad.py")]


@pytest.mark.parametrize(
    ("code", "checks"),
    [
        ("# fmt: off\nx = [ 1 ]\n", ["black"]),
        ("# isort: skip_file\n", ["ruff"]),
        ("import typing\n@typing.no_type_check\ndef f(): ...\n", ["mypy"]),
        ("if not TYPE_CHECKING:\n    x = 1\n", ["mypy"]),
        ("x = '# fmt: off'\nif TYPE_CHECKING:\n    import a\n", []),
    ],
)
def test_switching_a_checker_off_is_a_finding(code, checks):
    assert [finding.check for finding in check_suppressions({"a.py": code})] == checks


def test_of_two_like_findings_the_one_just_written_is_reported():
    def at(line):
        return Finding(check="ruff", filename="a.py", line=line, code="E1", message="same")

    assert only_new([at(1), at(2)], {"a.py": "new\nold"}, [at(1)], {"a.py": "old"}) == [at(1)]
