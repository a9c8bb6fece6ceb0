import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from par_worker.model.parsing import parse_json, strip_thinking

seeded = settings(derandomize=True, database=None, max_examples=60, deadline=None)
awkward = st.sampled_from([*"{}[]\"',:\\\n a1", "```", "```json\n", "<think>", "</think>", "//"])
texts = st.lists(awkward, max_size=12).map("".join) | st.text(max_size=8)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
objects = st.dictionaries(texts, values, min_size=1, max_size=3)


@pytest.mark.parametrize(
    "text",
    [
        '{"a": [1, true, null]}',
        '```json\n{"a": [1, true, null]}\n```',
        "Here's the plan [1], for {name} and {}: {\"a\": [1, true, null]} Hope that's {fine}.",
        'It takes {name: str}. So: {"a": [1, true, null]}',
        'The form is {"a": ...}:\n```json\n{"a": [1, true, null]}\n```',
        '{"a": [1, true, null,],}',
        "{'a': [1, True, None]}",
        "{a: [1, true, null]} ",
        '{ // why\n"a": [1, true, null]}',
        '{"a": [1, true, null]',
        '```\n{"a": [1, true, null]\n```\nDone.',
        '<think>{"a": "draft"}</think>{"a": [1, true, null]}',
        'maybe {"a": "dra</think>\n{"a": [1, true, null]}',
        '{"a": [1, true, null]}\nObservation: {"made": "up"}\n{"answer": 4}',
    ],
)
def test_json_is_found_and_its_punctuation_repaired(text):
    assert parse_json(text) == {"a": [1, True, None]}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "No JSON {here}.",
        '{"artifacts": [{"filename": "a.py", "code": "x = 1"}, {"filename": "b.py", "code": "y =',
        '{"artifacts": [{"filename": "a.py", "code": "x = 1"}',
        '{"a": {"b": 1},',
        '{"a": {"b": 1}, "c":',
        '{"code": "print("hi")", "inner": {"b": 1}}',
        '<think>{"action": "draft"}',
    ],
)
def test_what_would_need_guessing_is_unreadable(text):
    assert parse_json(text) is None


def test_nesting_past_the_recursion_limit_is_unreadable():
    assert parse_json("[" * 5000 + "]" * 5000) is None


def test_a_readme_with_fences_and_think_tags_is_kept_exactly():
    readme = '# Use\n\n```json\n{"a": 1,}\n```\n<think>x</think> </think> it\'s \\n  \n'
    reply = "<think>hm</think>```json\n" + json.dumps({"code": readme})[:-1] + ",}\n```"
    assert parse_json(reply) == {"code": readme}


def test_raw_newlines_and_unknown_escapes_stay_in_the_string():
    assert parse_json('{"code": "a\n\\d+\\users"}') == {"code": "a\n\\d+\\users"}


def test_a_plain_list_is_an_answer_when_there_is_no_object():
    assert parse_json("Sure: [1, 2]") == [1, 2]


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("<think>a</think>\nb", "b"),
        ("a<thinking>b</thinking>c<think>d", "ac"),
        ("opened by the template</think>b", "b"),
        ("Use `<think>` and `</think>`.", "Use `<think>` and `</think>`."),
        ('<think>a</think><input>{"t": "<think>"}</input>', '<input>{"t": "<think>"}</input>'),
    ],
)
def test_strip_thinking(text, kept):
    assert strip_thinking(text) == kept


@seeded
@given(objects, st.sampled_from(["%s", "```json\n%s\n```", "<think>{'x': 1}</think>So: %s. OK?"]))
def test_any_object_survives_its_wrapping(value, wrapping):
    written = json.dumps(value, indent=1, ensure_ascii=False)
    assert parse_json(wrapping % written) == value
    assert parse_json(wrapping % (written[:-1] + ",}")) == value


@seeded
@given(objects, texts, st.data())
def test_a_reply_cut_inside_a_string_never_parses(before, code, data):
    opening = json.dumps({"before": before, "code": ""})[:-2]
    rest = json.dumps(code)[1:-1]
    assert parse_json(opening + rest[: data.draw(st.integers(0, len(rest)))]) is None


@seeded
@given(st.lists(awkward, max_size=40).map("".join))
def test_noise_gives_a_container_or_nothing(text):
    assert isinstance(parse_json(text), dict | list | None)
