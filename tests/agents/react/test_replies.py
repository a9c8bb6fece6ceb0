import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from par_react.replies import read_reply
from par_worker.model import Reply

READ = '{"thought": "look", "action": "read_file", "input": {"path": "a.py"}}'
FINISH = '{"action": "finish", "input": {"answer": "all good"}}'
seeded = settings(derandomize=True, database=None, max_examples=60, deadline=None)
pieces = st.sampled_from(
    [
        *("<think>", "</think>", "<tool>grep</tool>", "</input>", "\nObservation:", "\n```json\n"),
        *('"', "'", "\\", "{", "}", "<input>", '{"action":', FINISH),
    ]
)
awkward_text = st.lists(pieces | st.text(max_size=5), max_size=8).map("".join)


def actions(text):
    return [(action.name, action.input) for action in read_reply(Reply(text)).actions]


@pytest.mark.parametrize(
    "text",
    [
        READ,
        f"```json\n{READ}\n```",
        f"I need to see it first. {READ} That should tell us.",
        f'The config is {{"debug": true}} and f is {{x: 1}}, so:\n{READ}',
        '{"action": "read_file", "input": {"path": "a.py",},}',
        "{'action': 'read_file', 'input': {'path': 'a.py'}}",
        '{action: "read_file", input: {path: "a.py"}}',
        READ[:-1],
        f"```json\n{READ[:-2]}\n```",
        '{"action": "read_file", "path": "a.py"}',
        '{"action": "read_file", "input": "{\\"path\\": \\"a.py\\"}"}',
        '<tool_call>{"name": "read_file", "arguments": {"path": "a.py"}}</tool_call>',
        'Let me look.\n<tool>read_file</tool><input>{"path": "a.py"}</input>',
        '<tool> read_file </tool>\n<input>\n```json\n{"path": "a.py",}\n```\n</input>',
        '<tool>read_file</tool><input>{"path": "a.py"</input>',
        f"<think>Perhaps {FINISH}? No.</think>{READ}",
        f"<think><tool>finish</tool><input>{{}}</input></think>{READ}",
        f"{READ}\nObservation: it is fine\n{FINISH}",
        f"{READ[:-1]}\nObservation: it is fine\n```json\n{FINISH}\n```",
        f'<tool>read_file</tool><input>{{"path": "a.py"}}</input> It is fine. {FINISH}',
    ],
)
def test_finds_the_one_action(text):
    assert actions(text) == [("read_file", {"path": "a.py"})]


@pytest.mark.parametrize("rest", ["", "<input></input>", "<input>{}</input>"])
def test_a_tool_may_have_no_input(rest):
    assert actions(f"<tool>repo_map</tool>{rest}") == [("repo_map", {})]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "I think the bug is in a.py.",
        f"<think>{READ}",
        '{"action": "write_file", "input": {"path": "a.py", "content": "def f():\\n    ret',
        '<tool>run_python</tool><input>{"code": "import os; os.rem',
        '<tool>run_python</tool><input>print("no JSON")</input>',
        f'{{"action": "write_file", "input": {{"content": "say "hi""}}}}\n```json\n{FINISH}\n```',
    ],
)
def test_never_guesses_at_a_broken_reply(text):
    assert actions(text) == []


@seeded
@given(awkward_text, st.sampled_from(["%s", "Here:\n```json\n%s\n```", "xml"]))
def test_a_files_content_arrives_exactly(content, form):
    fields = {"path": "README.md", "content": content}
    if form == "xml":
        text = f"<tool>write_file</tool><input>{json.dumps(fields)}</input>"
    else:
        text = form % json.dumps({"action": "write_file", "input": fields})
    assert actions(text) == [("write_file", fields)]


@seeded
@given(awkward_text)
def test_no_cut_gives_part_of_a_file(content):
    whole = json.dumps({"action": "write_file", "input": {"path": "a", "content": content}})
    for end in range(len(whole)):
        for _, fields in actions(whole[:end]):
            assert fields.get("content", content) == content


@seeded
@given(awkward_text)
def test_any_reply_leaves_a_message_that_can_be_sent_back(text):
    assert read_reply(Reply(text)).message["content"].encode()
