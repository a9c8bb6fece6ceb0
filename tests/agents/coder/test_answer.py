import json

import pytest

from par_coder.answer import MalformedReply, read_answer
from par_coder.request import Request, normalise
from par_coder.settings import Settings
from par_worker.model import Reply
from par_worker.model.parsing import parse_json
from tests.agents.coder.samples import ADD, TEST_ADD, WRONG_ADD, answer, edits, request

GOOD = json.dumps(answer())
FILES = {"calc.py": ADD, "test_calc.py": TEST_ADD}
SUPPLIED = {"data/table.csv": "", "calc.py": WRONG_ADD, "sums.py": "total = subtotal\nf(total)\n"}


def read(text, finish_reason="stop", hidden=()):
    text = text if isinstance(text, str) else json.dumps(text)
    reply = Reply(text=text, parsed=parse_json(text), finish_reason=finish_reason)
    return read_answer(reply, normalise(Request(**request(files=SUPPLIED)), Settings()), hidden)


@pytest.mark.parametrize(
    "text",
    [
        f"```json\n{GOOD}\n```",
        f"Here it is [1]: {GOOD} Hope that helps {{you}}!",
        GOOD.replace("}]", "},]").replace('"]}', '",],}'),
        repr(answer()),
        f"<think>{json.dumps(answer('draft = 1'))}</think>{GOOD}",
        answer(f"```python\n{ADD}```"),
    ],
    ids=["fence", "prose", "trailing commas", "single quotes", "thinking", "fenced code"],
)
def test_untidy_json_is_read(text):
    assert read(text).files == FILES


@pytest.mark.parametrize("readme", ["# Use\n```python\nadd(1, 2)\n```\n", "```\n<think>\n```"])
def test_a_readme_with_fences_is_kept_exactly(readme):
    text = json.dumps(answer(more={"README.md": readme}))
    assert read(f"```json\n{text}\n```").files["README.md"] == readme


def test_no_prefix_of_a_reply_yields_part_of_the_files():
    for end in range(len(GOOD)):
        try:
            files = read(GOOD[:end]).files
        except MalformedReply:
            continue
        assert files == FILES


def test_a_reply_that_hit_the_token_limit_is_not_used_even_if_it_parses():
    with pytest.raises(MalformedReply, match="cut off"):
        read(GOOD, "length")


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ("I cannot do that.", "no complete JSON object"),
        ({"plan": "x"}, "changes no file"),
        ({"artifacts": []}, "changes no file"),
        (answer(more={f"m{n}.py": "" for n in range(49)}), "from 1 to 50"),
        (edits(("calc.py", "return a * b", "")), r"(?s)edit 1, of calc.py.*2\|    return a - b"),
        (edits(("calc.py", "int", "float")), "more than one place"),
        (edits(("calc.py", "", "x", True)), "blank"),
        (edits(("absent.py", "a", "b")), "no such text file"),
        (edits(("../calc.py", "a", "b")), "leaves the folder"),
        ({"artifacts": [{"filename": "a.py", "code": 1}]}, "artifacts.0.code"),
        (answer(more={"../a.py": ""}), "leaves the folder"),
        (answer(more={"./Calc.py": ""}), "same filename"),
        (answer(more={"data": "", "data/x.py": ""}), "data"),
        (answer(more={"data/table.csv/x.py": ""}), "both a file and a folder"),
        (answer(more={"run.sh": "#!/usr/bin/env python\neval('1')"}), "end its name with .py"),
        (answer(more={"hook.pth": "import os"}), "end its name with .py"),
        (answer("x = '\ud800'"), "[Uu]nicode"),
    ],
)
def test_a_malformed_reply_says_why(reply, words):
    with pytest.raises(MalformedReply, match=words):
        read(reply)


def test_edits_apply_in_order_and_give_whole_files():
    reply = edits(("./calc.py", "a - b", "a * b"), ("calc.py", "a * b", "a + b"))
    assert read(reply).files == {"calc.py": ADD}


def test_a_rename_changes_whole_words_everywhere():
    renamed = read(edits(("sums.py", "total", "amount", True)))
    assert renamed.files == {"sums.py": "amount = subtotal\nf(amount)\n"}


def test_an_edit_of_several_lines_everywhere_keeps_crlf():
    reply = json.dumps(edits(("a.txt", "a\nb", "c\nd", True)))
    given = normalise(Request(**request(files={"a.txt": "a\r\nb\r\n" * 2})), Settings())
    edited = read_answer(Reply(text=reply, parsed=parse_json(reply)), given, ())
    assert edited.files == {"a.txt": "c\r\nd\r\n" * 2}


def test_a_file_that_was_seen_in_part_is_not_replaced():
    with pytest.raises(MalformedReply, match="not seen all of it; use edits"):
        read(answer(), hidden=["calc.py"])


@pytest.mark.parametrize(
    "reply",
    [
        "Which currency?",
        {"question": "Which currency?"},
        {"plan": "Which currency?", "artifacts": []},
    ],
)
def test_a_question_is_read_from_prose_or_from_json(reply):
    assert read(reply).question == "Which currency?"


def test_a_question_beside_files_is_dropped():
    assert read(answer(question="Anything else?")).question is None
