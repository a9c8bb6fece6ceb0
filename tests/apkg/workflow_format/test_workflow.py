import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from apkg_tools.manifest import Export
from apkg_tools.parsing.findings import Findings
from apkg_tools.workflow_format.formulas import FormulaReader
from apkg_tools.workflow_format.reader import check_workflow, parse_workflow

ALLOWED = 'workflow: w.yaml\nmodel: true\ncalls: "*"'
MAIL = """
description: Summarise new mail.
objectives: [Send one summary of what is new]
constraints: {max_iterations: 50, timeout: 20m}
steps:
  - {id: fetch, tool: list_mail, input: {since: "{{ state.last_run }}"}}
  - {id: summary, when: steps.fetch, instruction: "Summarise: {{ steps.fetch }}"}
  - {id: save, when: steps.fetch, write: reports/summary.md, input: "{{ steps.summary }}"}
  - {id: count, set: {seen: "{{ state.seen | default(0) + steps.fetch | length }}"}}
"""


def test_a_workflow_adds_run_and_sets_the_default_timeout(load):
    loaded = load(ALLOWED, {"w.yaml": MAIL})
    assert loaded.manifest.exports[-1] == Export(name="run", kind="workflow")
    assert (loaded.manifest.timeout, loaded.warnings) == (1200, [])
    shorter = load(f"{ALLOWED}\ntimeout: 1m", {"w.yaml": MAIL})
    assert shorter.manifest.timeout == 60 and "constraints.timeout" in shorter.warnings[0]


@pytest.mark.parametrize("callee", ["a.b", "a/b", "a:b", "a, export: b"])
def test_ways_to_name_an_export(callee):
    (step,) = parse_workflow(f"steps: [{{id: s, agent: {callee}}}]", Findings("w")).steps
    assert (step.agent, step.export) == ("a", "b")


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("tool: t", "id: missing"),
        ("id: first, tool: t", "id: another step is named first"),
        ("id: b", "does nothing"),
        ("id: b, tool: t, read: f", "has tool and read"),
        ("id: b, agent: a, instruction: x", "has agent and instruction"),
        ("id: b, tool: t, if: steps.first", "if: unknown key. Did you mean `when`?"),
        ("id: b, instruction: one, two", "two: unknown key"),
        ("id: b, instruction: ' '", "is empty"),
        ("id: b, read: f, input: x", "input: a step with `read` has no use for it"),
        ("id: b, ask: ' '", "ask: is empty"),
        ("id: b, question: x", "Did you mean `ask`?"),
        ("id: b, instruction: x, schema: {type: bool}", "schema: not a JSON Schema. At type"),
        ("id: b, instruction: x, tool: t, schema: {}", "a step with `tool` has no use for it"),
        ("id: b, ask: x, schema: bool", "schema: give a JSON Schema"),
        ("id: b, ask: x, schema: {type: bool}", "schema: not a JSON Schema. At type"),
        ("id: b, ask: x, by: admin", "Write one of: caller, approver"),
        ("id: b, ask: x, timeout: 1w", "timeout: '1w' is not a duration"),
        ("id: b, ask: x, retries: 1", "retries: a step with `ask` has no use for it"),
        ("id: b, ask: '{{ steps.frist }}'", "Did you mean `first`?"),
        ("id: b, ask: x, sleep: 1s", "has ask and sleep"),
        ("id: b, wait: 1s", "Did you mean `sleep`?"),
        ("id: b, sleep: soon", "sleep: 'soon' is not a duration"),
        ("id: b, sleep: 0", "sleep: 0 is out of range"),
        ("id: b, sleep: 1s, by: caller", "by: a step with `sleep` has no use for it"),
        ("id: b, tool: t, timeout: 1s", "It belongs under `constraints`"),
        ("id: b, write: f", "has nothing to write"),
        ("id: b, write: ../f, input: x", "outside the workspace"),
        ("id: b, read: /etc/hosts", "outside the workspace"),
        ("id: b, write: state.json, input: x", "PAR's own use"),
        ("id: b, set: {last_run: x}", "is set when a run succeeds"),
        ("id: b, tool: [t, u]", "add an `instruction`"),
        ("id: b, tool: t, input: [1]", "a tool takes a mapping"),
        ("id: b, tool: '{{ input.t }}'", "not a tool's name"),
        ("id: b, agent: '{{ input.a }}'", "can't be a template"),
        ("id: b, agent: 'https://example.com/a'", "can't be a URL"),
        ("id: b, agent: a.b, export: c", "Write `agent: a`"),
        ("id: b, tool: t, retries: -1", "whole number"),
        ("id: b, tool: t, for_each: 3", "is not a list"),
        ("id: b, tool: t, for_each: item", "only inside a loop"),
        ("id: b, tool: t, when: '{{ steps.first }} > 3'", "text around the {{ }}"),
        ("id: b, tool: t, when: steps.first && true", "Write `and`"),
        ("id: b, tool: t, when: input.a == \u2018b\u2019", "curly quotes"),
        ("id: b, tool: t, when: ", "when: has no value"),
        ("id: b, tool: t, when: yes", "`yes` is not defined"),
        ("id: b, tool: t, when: first", "Write steps.first"),
        ("id: b, tool: t, when: steps.frist", "Did you mean `first`?"),
        ("id: b, tool: t, when: steps.last", "has not run yet"),
        ("id: b, tool: t, when: steps.b", "has not run yet"),
        ("id: b, tool: t, when: steps.fetch-mail", "Write steps['fetch-mail']"),
        ("id: b, tool: t, when: run.start", "run.started"),
        ("id: b, instruction: '{{ stat.x }}'", "Did you mean `state`?"),
        ("id: b, instruction: '{{ input | lenght }}'", "Did you mean `length`?"),
        ("id: b, instruction: '{{ input '", "not a valid expression"),
        ("id: b, instruction: '{% include \"f\" %}'", "can't load another file"),
        ("id: b, set: {'{{ input.k }}': 1}", "can't be a template"),
        ("id: b, instruction: '{{" + "(" * 2000 + "1 }}'", "too deep"),
        ("id: b, instruction: '{{ 1" + "+1" * 20000 + " }}'", "too deep"),
        ("id: b, instruction: '" + "{{ 1 }}" * 20000 + "'", "over 100,000 characters"),
    ],
    ids=lambda text: text[:50],
)
def test_each_mistake_gives_one_error_with_its_line(refusal, step, expected):
    workflow = f"""\
    steps:
      - {{id: first, tool: t}}
      - {{id: fetch-mail, tool: t}}
      - {{{step}}}
      - {{id: last, tool: t}}
    """
    (error,) = refusal(ALLOWED, {"w.yaml": textwrap.dedent(workflow)}).splitlines()
    assert error.startswith("w.yaml:4: steps[2]") and expected in error


@pytest.mark.parametrize(
    ("workflow", "expected"),
    [
        ("description: x", "nothing to do"),
        ("objectives: [x]\nsteps:", "nothing to do"),
        ("objectives: [x]\nstep: []", "Did you mean `steps`?"),
        ("objectives: [x]\ntimeout: 5m", "belongs under `constraints`"),
        ("steps: [{id: a, read: {{ x }} }]", "Put quotes around"),
        (MAIL.replace("id: fetch", "id: FETCH"), "Did you mean `FETCH`?"),
        (MAIL.replace("50", "1"), "2 steps always run"),
    ],
)
def test_mistakes_in_the_whole(refusal, workflow, expected):
    assert expected in refusal(ALLOWED, {"w.yaml": workflow})


@pytest.mark.parametrize(
    ("workflow", "extra", "fix"),
    [
        ("steps: [{id: a, tool: t}]", "", "Add `model: gateway` to agent.yaml."),
        ("steps: [{id: a, instruction: x}]", "", "Add `model: gateway` to agent.yaml."),
        ("objectives: [x]", "", "Add `model: gateway` to agent.yaml."),
        ("steps: [{id: a, agent: b}]", "calls: [c]", "Write `calls: [c, b]` in agent.yaml."),
    ],
)
def test_what_the_manifest_does_not_allow_is_refused_with_the_fix(refusal, workflow, extra, fix):
    message = refusal(f"workflow: w.yaml\n{extra}", {"w.yaml": workflow})
    assert message.startswith("w.yaml:1: ") and message.endswith(fix)


def test_a_bad_id_is_one_error_however_often_it_is_used(refusal):
    (error,) = refusal(ALLOWED, {"w.yaml": MAIL.replace("id: fetch", "id: fetch.")}).splitlines()
    assert "'fetch.' is not a step's id" in error


def test_an_agent_may_bring_its_own_mcp_server(load):
    extra = "workflow: w.yaml\nenvironment: {MCP_SERVERS: 'http://127.0.0.1:9000/mcp'}"
    assert load(extra, {"w.yaml": "steps: [{id: a, tool: t}]"}).warnings == []


def test_checking_evaluates_nothing(load):
    assert load(ALLOWED, {"w.yaml": "steps: [{id: a, set: {x: '{{ 9 ** (9 ** 99) }}'}}]"})


quick = settings(derandomize=True, database=None, max_examples=200, deadline=None)
PIECES = "{{ }} {% %} {# ( ) [ ] . | ' 1 if for in set endfor is steps input item a-b length \\x"


@quick
@given(st.lists(st.sampled_from([*PIECES.split(), " ", "\n"])).map("".join))
def test_any_expression_is_accepted_or_explained(text):
    findings = Findings("w")
    formula = FormulaReader(findings, ["a"], ["a"]).expression(text, "when", has_item=False)
    assert findings.errors or {name for name, _ in formula.reads} <= {"steps", "input"}


@quick
@given(st.integers(0, len(MAIL)), st.integers(0, 40), st.text("{}[]:,-\"' \nx", max_size=3))
def test_any_damaged_file_is_read_or_explained(start, length, insert):
    findings = Findings("w")
    workflow = check_workflow(MAIL[:start] + insert + MAIL[start + length :], findings)
    assert (workflow is None) == bool(findings.errors)
