import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from par_react.child import ChildFailed
from par_react.diff import make_diff
from par_react.errors import ActionFailed
from par_react.lint import new_findings
from par_react.project import Project
from par_worker.edits import EditFailed, apply_edit
from tests.support.react import git_apply, write_files

CLASS = "class A:\n    def f(self):\n        x = 1\n        return x\n"


@pytest.mark.parametrize(
    ("text", "old", "new", "expected"),
    [
        (CLASS, "x = 1", "x = 2", CLASS.replace("1", "2")),
        (CLASS, "        x = 1\n", "", CLASS.replace("        x = 1\n", "")),
        (CLASS, "x = 1\nreturn x", "x = 2\nreturn x", CLASS.replace("1", "2")),
        (CLASS, "return x", "return x\n\ny = 2", CLASS + "\ny = 2\n"),
        (CLASS, "x = 1", "x = 1\n        y = 2", CLASS.replace("1\n", "1\n        y = 2\n")),
        ("if a:\n    b\n", "    if a:\n        b\n", "    if c:\n        b\n", "if c:\n    b\n"),
        ("a\r\nb\r\nc\r\n", "a\nb", "a\nx\nb", "a\r\nx\r\nb\r\nc\r\n"),
        ("  a\r\n  b\r\nc\r\n", "a\nb", "x\ny", "  x\r\n  y\r\nc\r\n"),
    ],
)
def test_an_edit_matches_exactly_or_with_one_shift_of_indent(text, old, new, expected):
    assert apply_edit(text, old, new)[0] == expected


@pytest.mark.parametrize(
    ("text", "old", "complaint"),
    [
        ("a = 1\nb = 2\na = 1\n", "a = 1", r"more than one place \(lines 1, 3\)"),
        ("aaa", "aa", "more than one place"),
        ("  a\n  b\n    a\n    b\n", "a\nb", "more than one place"),
        (CLASS, "def f(self):\nx = 1", "not in the file"),
        (CLASS, "        return y", r"(?s)nearest lines.*4\|        return x"),
        (CLASS, "zzzzzz", "Nothing there is like it"),
        (CLASS, " \n", "blank"),
    ],
)
def test_an_uncertain_edit_is_refused_with_help(text, old, complaint):
    with pytest.raises(EditFailed, match=complaint):
        apply_edit(text, old, "new")


@settings(derandomize=True, database=None, max_examples=300, deadline=None)
@given(*[st.text("ab \n", max_size=size) for size in (20, 6, 6)])
def test_an_edit_changes_only_the_quoted_characters_and_white_space(text, old, new):
    try:
        edited, _ = apply_edit(text, old, new)
    except EditFailed:
        return
    text, old, new, edited = ("".join(each.split()) for each in (text, old, new, edited))
    places = [at for at in range(len(text)) if text.startswith(old, at)]
    assert edited in [text[:at] + new + text[at + len(old) :] for at in places]


async def test_a_ruff_that_fails_is_not_taken_for_a_clean_file(monkeypatch):
    monkeypatch.setattr("par_react.lint.TARGET", "--target-version=none")
    with pytest.raises(ChildFailed, match="status 2"):
        await new_findings("a.py", "", "missing\n")


async def test_only_new_lint_findings_count():
    before = "import os\n\n\ndef f():\n    return missing\n"
    after = "import os\n\n\ndef g():\n    return missing + 1\n\n\n" + before.partition("\n")[2]
    assert await new_findings("venv/a.py", before, "# moved down\n" + before) == []
    assert await new_findings("venv/a.py", before, after) == [
        "venv/a.py:5: F821 Undefined name `missing`"
    ]
    assert "invalid-syntax" in (await new_findings("a.py", before, before + "def ("))[0]
    assert await new_findings("a.py", before + "def (", before) == []


@pytest.mark.parametrize(
    "path",
    ["../x", "/x", "a/../../x", ".git/hooks/pre-commit", "a\0", ".", "a", "a/b.py/c", "n" * 300],
)
def test_a_write_needs_a_possible_path_inside_the_project(path):
    project = Project({"a/b.py": ""}, {})
    with pytest.raises(ActionFailed):
        project.write(path, "text")
    assert project.written == {}


def test_git_applies_the_diff_of_awkward_files(tmp_path):
    changes = {
        "plain.py": ("a\nb\nc\n", "a\nB\nc\n"),
        "gains_newline": ("a", "a\n"),
        "loses_newline": ("a\n", "a\nb"),
        "windows.txt": ("a\r\nb\r\n", "a\r\nc\r\n"),
        "separators": ("a\x0cb\u2028c\rd\n", "a\x0cb\u2028c\rd\ne\n"),
        "emptied": ("a\n", ""),
        "filled": ("", "a\n"),
        "looks_like_a_patch": ("-- a\n++ b\n", "@@ -1 +1 @@\n"),
        'with space/"é"\t.txt': ("a\n", "b\n"),
        "naïve.txt": ("a\n", "b\n"),
        "new/__init__.py": (None, ""),
        "new/empty one": (None, ""),
        "new/module.py": (None, "x = 1"),
    }
    original = {path: old for path, (old, _) in changes.items() if old is not None}
    project = Project(original, {})
    for path, (_, new) in changes.items():
        project.write(path, new)

    git_apply(write_files(tmp_path, original), make_diff(project))
    for path, (_, new) in changes.items():
        assert (tmp_path / path).read_bytes() == new.encode()


def test_an_edit_that_was_undone_is_no_change():
    project = Project({"a": "1"}, {})
    project.write("a", "2")
    project.write("./a", "1")
    assert make_diff(project) == ""
