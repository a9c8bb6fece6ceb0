import base64
import hashlib
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from par_coder import prompt
from par_coder.checks.size import check_size
from par_coder.findings import Finding
from par_coder.paths import clean_path
from par_coder.request import Request, normalise
from par_coder.settings import Settings
from par_worker import AgentError
from par_worker.settings import parse_settings
from tests.agents.coder.samples import request


def task(**fields):
    return normalise(Request.model_validate(request() | fields), Settings())


def key(**fields):
    return task(**fields).key(1, "model")


@pytest.mark.parametrize(
    "name",
    [
        "../x.py",
        "a/../../x",
        "/x.py",
        "C:/x.py",
        "a\\x.py",
        "~/x",
        "",
        ".",
        "a/",
        "a\n.py",
        "x" * 300,
        ".git/hooks/x",
        "\ud800",
    ],
)
def test_a_name_outside_the_folder_is_refused(name):
    with pytest.raises(ValueError, match="; "):
        clean_path(name)


@settings(derandomize=True, database=None, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(["a", ".", "..", "/", "\\", "~", " ", ":", "\0"])).map("".join))
def test_an_accepted_name_stays_inside_and_is_stable(name):
    try:
        cleaned = clean_path(name)
    except ValueError:
        return
    assert Path("/nowhere") in Path("/nowhere", cleaned).resolve().parents
    assert clean_path(cleaned) == cleaned


@pytest.mark.parametrize(
    ("name", "lines", "size"), [("a.py", 400, 40 * 1024), ("tests/test_a.py", 250, 24 * 1024)]
)
def test_size_limits_are_exact(name, lines, size):
    def over(code):
        return [finding.code for finding in check_size({name: code}, Settings())]

    assert over("x\n" * lines) == over("x" * size) == []
    assert over("x\n" * lines + "x") == ["lines"]
    assert over("é" * (size // 2) + "x") == ["bytes"]


def test_requests_that_mean_the_same_have_one_key():
    one = key(
        context={"requirements": "a\nb", "constraints": ["x", "y"]},
        files={"a.py": "1", "b.py": "2"},
    )
    other = key(
        context={"requirements": " a\r\nb\n", "constraints": ["y", "x ", "x"]},
        files={"./b.py": {"base64": base64.b64encode(b"2").decode()}, "a.py": "1"},
        timeout_ms=5,
    )
    assert one == other
    assert len(bytes.fromhex(one)) == 32


def test_all_that_shapes_the_answer_changes_the_key():
    keys = [
        key(),
        key(goal_text="fix_bug"),
        key(context={"requirements": "Subtract."}),
        key(context={"requirements": "Add two numbers.", "constraints": "short"}),
        key(context={"requirements": "Add two numbers.", "existing_files": ["a.py"]}),
        key(files={"a.py": "1"}),
        key(files={"a.py": "2"}),
        key(files={"a.py": {"base64": "AAE="}}),
        key(conversation_history=[{"role": "user", "content": "Use floats."}]),
        key(allow_question=False),
        task().key(2, "model"),
        task().key(1, "other"),
    ]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"context": {"requirements": " "}}, 422, "requirements is empty"),
        ({"files": {"../a.py": ""}}, 422, "leaves the folder"),
        ({"files": {"a.py": "", "./a.py": ""}}, 422, "same file"),
        ({"files": {"a": "", "a/b.py": ""}}, 422, "both a file and a folder"),
        ({"files": {"a": {"base64": "é!"}}}, 422, "not valid base64"),
        ({"files": {"a.py": "x" * 5_000_000}}, 413, "settings.request_text_bytes"),
        ({"files": {f"{n}.py": "" for n in range(1001)}}, 413, "over 1000 files"),
    ],
)
def test_a_bad_request_names_its_fault(fields, status, words):
    with pytest.raises(AgentError, match=words) as raised:
        task(**fields)
    assert raised.value.status == status


def test_settings_take_a_typed_list_and_name_a_wrong_key():
    typed = parse_settings(Settings, {"forbidden_apis": "eval, pickle"})
    assert typed.forbidden_apis == ("eval", "pickle")
    with pytest.raises(AgentError, match=r"settings\.temprature: .* temperature"):
        parse_settings(Settings, {"temprature": 1})


def test_only_what_was_written_counts_towards_the_size():
    old = {"a.py": "".join(f"x{n} = 1\n" for n in range(1000))}
    assert check_size({"a.py": old["a.py"] + "y = 1\n" * 400}, Settings(), originals=old) == []
    (finding,) = check_size({"a.py": old["a.py"] + "x0 = 1\n" * 401}, Settings(), originals=old)
    assert finding.message.startswith("401 lines")


def test_a_long_conversation_and_a_long_list_of_files_are_cut_short():
    turns = [{"role": "user", "content": f"turn {n}. " + "x" * 9000} for n in range(50)]
    given = task(conversation_history=turns, files={"logo.png": {"base64": "AAE="}})
    assert "not shown: logo.png" in prompt.opening(given, Settings())[1]["content"]
    _, user = prompt.opening(given, Settings(), hidden=[f"module{n}.py" for n in range(999)])
    assert 0 < user["content"].index("turn 48.") < user["content"].index("turn 49.")
    assert len(user["content"]) < 6000


def test_only_a_request_with_no_files_ends_by_asking_for_tests():
    _, new = prompt.opening(task(), Settings())
    _, change = prompt.opening(task(files={"a.py": "x = 1\n"}), Settings())
    assert "test_*.py" in new["content"].splitlines()[-1]
    assert "test_*.py" not in change["content"]


def test_a_flood_from_one_check_does_not_hide_another():
    findings = [Finding(check="ruff", message=f"m{n}") for n in range(100)]
    findings.append(Finding(check="mypy", message="wrong", filename="a.py", line=2))
    _, user = prompt.repair("{}", findings, {"a.py": "first\nsecond\n"})
    assert "and 92 more from ruff\n- a.py:2 [mypy] wrong\n    second\n" in user["content"]


def test_a_changed_prompt_needs_a_new_version():
    wording = json.dumps(Path(prompt.__file__).with_name("prompt.toml").read_text())
    digest = hashlib.sha256(wording.encode()).hexdigest()[:12]
    assert {1: "8dae1cd52f8b", 2: "df2933df6854", 3: "f8c12a6123ab"}[prompt.VERSION] == digest
