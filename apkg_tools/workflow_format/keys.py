"""Every key of workflow.yaml. An unknown key is an error: a misspelt `when` would run its step."""

from apkg_tools.manifest.surfaces import WORKFLOW_EXPORT
from apkg_tools.parsing.scalars import DURATION, EXPORT_NAME, TEXT, choice, count, matching
from apkg_tools.parsing.shapes import FreeForm, Key, ListOf, MapOf, Record


def _as_list(text: str) -> list[str]:
    return [text]


_STEP_ID = matching(
    r"[A-Za-z][A-Za-z0-9_-]{0,63}",
    "a step's id",
    "Start with a letter, and use up to 64 letters, digits, _ and -, like fetch_mail.",
)
_TOOL = matching(r"[^\s{},]{1,128}", "a tool's name", "Write it like list_mail, or [a, b].")
_STEP = Record(
    {
        "id": Key(_STEP_ID, "How later steps refer to this one.", required="fetch"),
        "tool": Key(ListOf(_TOOL, "[a, b]", _as_list), "An MCP tool, or those a model picks from."),
        "input": Key(FreeForm(), "The action's input."),
        "agent": Key(TEXT, "An agent to call."),
        "export": Key(EXPORT_NAME, f"That agent's export. Default {WORKFLOW_EXPORT}."),
        "read": Key(TEXT, "A workspace file to read."),
        "write": Key(TEXT, "A workspace file to write."),
        "set": Key(MapOf(FreeForm(), "{seen: 1}"), "State to store."),
        "instruction": Key(TEXT, "What the model is to do."),
        "ask": Key(TEXT, "A question for a person, whose answer the run waits for."),
        "schema": Key(FreeForm(), "A JSON Schema that the answer or the reply must fit."),
        "by": Key(choice("caller", "approver"), "Who may answer. Default caller."),
        "timeout": Key(DURATION, "How long the question waits for its answer."),
        "sleep": Key(TEXT, "How long to wait, like 90s or 36h."),
        "when": Key(TEXT, "The step runs only if this is true."),
        "for_each": Key(FreeForm(), "The step runs once for each item of this list."),
        "retries": Key(count(0, 1000), "Further attempts after a failure."),
        "max_tokens": Key(count(1, 10**7), "The longest reply to the `instruction`."),
    },
    hints={
        "name": "Did you mean `id`?",
        "prompt": "Did you mean `instruction`?",
        **dict.fromkeys(("if", "condition", "unless"), "Did you mean `when`?"),
        **dict.fromkeys(("loop", "each", "for"), "Did you mean `for_each`?"),
        **dict.fromkeys(("args", "arguments", "params", "with"), "Did you mean `input`?"),
        "depends_on": "Steps run in the order written. Remove it.",
        "description": "Make it a # comment.",
        "question": "Did you mean `ask`?",
        **dict.fromkeys(("wait", "delay"), "Did you mean `sleep`?"),
    },
    strict=True,
)
_CONSTRAINTS = Record(
    {
        "max_iterations": Key(count(1, 10**9), "The most actions, or model turns, in one run."),
        "max_reply_tokens": Key(count(1, 10**7), "The longest reply of the model."),
        "timeout": Key(DURATION, "The longest run."),
    },
    strict=True,
)
WORKFLOW = Record(
    {
        "description": Key(TEXT, "What the workflow does."),
        "objectives": Key(
            ListOf(TEXT, "[Send one summary]", _as_list), "What a run is to achieve."
        ),
        "steps": Key(ListOf(_STEP, "[{id: fetch, tool: list_mail}]"), "What to do."),
        "constraints": Key(_CONSTRAINTS, "Limits on a run."),
    },
    hints={
        **dict.fromkeys(_STEP.keys, "It belongs to an item of `steps`."),
        **dict.fromkeys(_CONSTRAINTS.keys, "It belongs under `constraints`."),
        **dict.fromkeys(
            ("name", "model", "schedule", "schedules"),
            "It belongs in agent.yaml, or in a pod's CONFIG_PATH file.",
        ),
    },
    strict=True,
)
