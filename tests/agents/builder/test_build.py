"""`build`: what it refuses and reports. A stand-in for the coder keeps these quick."""

import pytest
import yaml

from par_builder.workflow_checks import _misfits
from par_worker import CallError
from par_worker.testing import TestAgent
from tests.agents.builder.samples import SALES, SALES_LOGIC, SALES_SENTENCE, SALES_SPEC, fix_reply
from tests.support.supervisor import REPO, write_agent

BUILDER = REPO / "agents/builder"
CODER = """\
def generate(request, ctx):
    ctx.state["asked"] = request["context"]["requirements"]
    return {"artifacts": [{"filename": "logic.py", "code": ctx.state["logic"]}], "findings": []}

def prepare(logic: str, ctx):
    ctx.state["logic"] = logic

def asked(ctx):
    return ctx.state["asked"]
"""
SQUARE = {
    "name": "square",
    "kind": "python",
    "inputs": [{"name": "n", "type": "integer", "example": 3}],
}


@pytest.fixture(scope="module")
def agents(interpreter, model, tmp_path_factory):
    exports = [f"{{name: {n}, handler: stand_in:{n}}}" for n in ("generate", "prepare", "asked")]
    manifest = f"name: coder\nversion: 1\nexports: [{', '.join(exports)}]"
    folder = write_agent(tmp_path_factory.mktemp("coder"), manifest, files={"stand_in.py": CODER})
    with TestAgent(folder) as coder:
        peers = {"python-exec": interpreter, "coder": coder}
        with TestAgent(
            BUILDER, agents=peers, environment=model.env | {"MCP_SERVERS": ""}
        ) as builder:
            yield builder.sync, coder.sync


@pytest.fixture
def build(agents, model):
    def call(*replies, logic="", description=SALES_SENTENCE, **request):
        model.script(*replies)
        agents[1].call("prepare", {"logic": logic})
        return agents[0].call("build", {"description": description, **request})

    return call


def files_of(built):
    return {each["filename"]: each["code"] for each in built["artifacts"]}


@pytest.mark.parametrize("listed", [["csv", "statistics"], ["Pandas>=2.0", "json"]])
def test_what_is_there_already_is_not_asked_for(build, listed):
    built = build(SQUARE | {"dependencies": listed}, logic="def run(n):\n    return n * n\n")
    assert built["valid"] and "dependencies" not in files_of(built)["agent.yaml"]


def test_without_a_model_it_says_what_to_set(build, monkeypatch):
    monkeypatch.setenv("MODEL_ENDPOINTS", "")
    with pytest.raises(CallError, match=r"MODEL_ENDPOINTS.*MODEL_NAME") as refusal:
        build()
    assert refusal.value.status == 503


def test_it_repairs_only_with_self_improve_and_then_has_a_lesson(build, agents):
    request = {"logic": SALES_LOGIC, "files": {"sales.csv": SALES}}
    built = build(SALES_SPEC, **request)
    assert (built["valid"], files_of(built)["logic.py"]) == (False, SALES_LOGIC)
    assert [(e["kind"], e["fix_code"]) for e in built["errors"]] == [("mismatched_key", None)]
    assert "region,revenue" in agents[1].call("asked")

    built = build(SALES_SPEC, self_improve=True, **request)
    assert (built["valid"], built["errors"][0]["outcome"]) == (True, "fixed")
    assert "KeyError" not in agents[1].call("asked")
    build(SALES_SPEC, **request)
    assert "Write 'revenue' for 'Revenue'" in agents[1].call("asked")
    build(SQUARE, logic="def run(n):\n    return n", description="square a number")
    assert "KeyError" not in agents[1].call("asked")


def test_a_built_agent_does_not_pass_off_a_preview_as_its_result(build, interpreter, tmp_path):
    logic = "def run(n):\n    return 'x' * n\n"
    built = build(SQUARE | {"runs_code": True}, logic=logic)
    for name, code in files_of(built).items():
        (tmp_path / name).write_text(code)
    with TestAgent(tmp_path, agents={"python-exec": interpreter}) as agent:
        assert agent.sync.call("run", {"n": 3}) == "xxx"
        with pytest.raises(CallError, match="too large"):
            agent.sync.call("run", {"n": 20_000_000})


def test_examples_are_run_and_plain_code_may_call_nobody(build):
    request = {"logic": "def run(n):\n    return n * 2\n", "self_improve": True}
    examples = [{"input": {"n": 2}, "output": 4}, {"input": {"n": 3}, "output": 9}]
    built = build(
        SQUARE, fix_reply("def run(n):\n    return n * n\n"), examples=examples, **request
    )
    assert "the result is 6, which should be 9" in built["errors"][0]["error_message"]
    assert (built["valid"], sorted(files_of(built))) == (
        True,
        ["agent.yaml", "logic.py", "main.py"],
    )
    assert "calls" not in files_of(built)["agent.yaml"]


@pytest.mark.parametrize(
    ("logic", "message"),
    [
        ("def run(n):\n    if not n:\n        import absent_module\n", "absent_module"),
        ("import subprocess\ndef run(n): pass", "subprocess is not allowed"),
        ("def run(n:", "never closed"),
        ("def run(n):\n    return {}", "lacks square"),
    ],
)
def test_code_that_fails_a_check_is_not_valid(build, logic, message):
    built = build(SQUARE | {"outputs": [{"name": "square"}]}, logic=logic)
    assert not built["valid"]
    assert message in built["errors"][0]["error_message"]


@pytest.mark.parametrize(
    ("spec", "kind"),
    [
        (SALES_SPEC, "missing_file"),
        (SQUARE | {"missing_tools": ["read mail"]}, "missing_tool"),
        (SQUARE | {"schedule": "0 * * * *"}, "missing_input"),
    ],
)
def test_what_only_the_user_has_is_never_made_up(build, spec, kind):
    built = build(spec, self_improve=True)
    assert (built["valid"], built["artifacts"], built["errors"][0]["kind"]) == (False, [], kind)


def test_a_bad_spec_goes_back_to_the_model_three_times(build, model):
    specs = [
        {"name": "../x"},
        {"schedule": "hourly"},
        {"kind": "workflow", "tools": ["read_inbox"]},
    ]
    with pytest.raises(CallError, match="no server lists read_inbox") as refusal:
        build(*(SQUARE | each for each in specs))
    assert refusal.value.status == 422
    assert "name: String should match" in model.requests[1].text
    assert "cron" in model.requests[2].messages[-1]["content"]


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"dependencies": ["soup @ https://example.invalid/soup.whl"]}, "with no URL"),
        ({"dependencies": ["--index-url=x"]}, "installer option"),
        ({"hosts": ["*"]}, "name each host"),
        ({"hosts": ["0.0.0.0/0"]}, "not a block"),
        ({"hosts": ["https://example.invalid/page"]}, "is a URL"),
        ({"secrets": ["my key"]}, "secrets"),
        ({"secrets": ["KEY"], "kind": "workflow"}, "only a python agent"),
    ],
)
def test_a_spec_asks_only_for_named_things(build, change, problem):
    with pytest.raises(CallError, match=problem):
        build(*[SQUARE | change] * 3)


def test_only_an_agent_with_hosts_may_use_an_http_client(build):
    logic = "from urllib.request import urlopen\ndef run(n):\n    return urlopen(n).status\n"
    assert not build(SQUARE, logic=logic)["valid"]
    spec = SQUARE | {"hosts": ["localhost:8080"], "files": ["sales.csv"]}
    built = build(spec, logic=logic, files={"sales.csv": SALES})
    assert built["valid"]
    assert [each["name"] for each in built["checks"] if each["status"] == "not_run"] == ["samples"]
    manifest = yaml.safe_load(files_of(built)["agent.yaml"])
    assert (manifest["network"], manifest["workdir"]) == (["127.0.0.1:8080"], "package")
    assert "calls" not in manifest


def test_what_python_exec_has_is_not_asked_for(build):
    built = build(SQUARE | {"dependencies": ["pandas"]}, logic="def run(n):\n    return n\n")
    assert (built["spec"]["dependencies"], built["spec"]["runs_code"]) == ([], True)


def test_a_workflow_that_stays_wrong_is_not_valid(build, model):
    steps = [
        {"id": "a", "instruction": "{{ steps.b }}"},
        {"id": "a", "agent": "coder.generate"},
        {"id": "a", "instruction": "{{ input.m }}"},
    ]
    built = build(SQUARE, *({"steps": [each]} for each in steps), kind="workflow")
    assert "there is no step 'b'" in model.requests[2].text
    assert "may not call coder" in model.requests[3].text
    assert not built["valid"]
    assert "input.m" in built["errors"][0]["root_cause"]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"n": 1}, None),
        ({"n": "{{ a }}", "tags": ["{{ b }}"]}, None),
        ("{{ a }}", None),
        ({}, "'n' is a required property"),
        ({"n": "one"}, "is not of type 'integer'"),
        ({"n": 1, "tags": ["{{ b }}", "c"]}, "is not valid under any"),
        ({"n": 1, "m": 2}, "no argument 'm'"),
    ],
)
def test_a_tool_step_is_checked_against_its_schema(arguments, problem):
    tags = {"anyOf": [{"type": "array", "items": {"type": "integer"}}, {"type": "null"}]}
    schema = {"type": "object", "properties": {"n": {"type": "integer"}, "tags": tags}}
    found = list(_misfits(arguments, schema | {"required": ["n"]}))
    assert [problem in each for each in found] == ([True] if problem else [])
