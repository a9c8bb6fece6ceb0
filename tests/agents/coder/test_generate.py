"""The coder under a real supervisor, with the real python-exec and a scripted model."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from par_worker import CallError, testing
from tests.agents.coder.samples import (
    ADD,
    AGENTS,
    MISTYPED_ADD,
    TEST_ADD,
    WRONG_ADD,
    answer,
    edits,
    files_of,
    padding,
    request,
)
from tests.support.model_server import Fail, Say, ScriptedModel
from tests.support.supervisor import Supervisor, read_events, write_agent

CLEAN = {
    "ruff_black_clean": True,
    "mypy_clean": True,
    "tests_passed": True,
    "forbidden_apis_used": [],
    "size_ok": True,
}
SHELL = "from os import system as s\n\ns('true')\n" + ADD
heavy = pytest.mark.heavy


@pytest.fixture(scope="module")
def server():
    with ScriptedModel() as model:
        yield model


@pytest.fixture(scope="module")
def sup(server, tmp_path_factory):
    """Its package index is empty, so every install fails, as it does with no network."""
    folder = tmp_path_factory.mktemp("supervisor")
    env = server.env | {"UV_DEFAULT_INDEX": tmp_path_factory.mktemp("index").as_uri()}
    with Supervisor(folder, env=env, bundled="python-exec,coder") as supervisor:
        yield supervisor


@pytest.fixture
def model(server):
    server.script()
    return server


@pytest.fixture
def ask(sup):
    """Each test has a token of its own, and so an empty cache."""
    own = sup.create_token(f"test-{uuid.uuid4().hex}", agents=["coder"])

    def generate(status=200, token=own, **fields):
        response = sup.call("coder", "generate", request(**fields), token=token)
        assert response.status_code == status, response.text
        return response.json()

    return generate


@pytest.fixture
def configure(sup):
    keys = []

    def change(overrides):
        keys.extend(overrides)
        sup.configure("coder", overrides)

    yield change
    if keys:
        assert sup.cli("config", "unset", "coder", *keys).returncode == 0


def verdicts(result):
    return {name: result["checks"][name] for name in CLEAN}


def feedback(model, index):
    content = model.requests[index].messages[-1]["content"]
    return content if isinstance(content, str) else content[0]["text"]


def test_untidy_code_is_fixed_without_the_model_and_then_cached(ask, model, sup):
    readme = "# calc  \n```python\nadd( 1,2 )\n```"
    untidy = answer(
        "import os\ndef add(a:int,b:int)->int:\n  return (a+b)", more={"README.md": readme}
    )
    model.script(Say(f"Sure:\n```json\n{json.dumps(untidy)}\n```", usage=(300, 90)))
    first = ask()
    assert files_of(first) == {"calc.py": ADD, "test_calc.py": TEST_ADD, "README.md": readme}
    assert [artifact["language"] for artifact in first["artifacts"]] == ["python"] * 2 + [
        "markdown"
    ]
    assert (first["plan"], first["assumptions"]) == ("Add them.", ["Integers."])
    assert (verdicts(first), first["attempts"], first["cached"]) == (CLEAN, 1, False)
    assert first["usage"] == {"input_tokens": 300, "output_tokens": 90, "cost": None}
    (sent,) = model.requests
    assert (sent.body["temperature"], sent.max_tokens) == (0.2, 8000)

    again = ask(requirements=" Add two numbers.\n", timeout_ms=60_000)
    nothing = {"input_tokens": 0, "output_tokens": 0, "cost": None}
    assert again == first | {"cached": True, "usage": nothing}
    assert len(model.requests) == 1

    ask(502, token=sup.create_token("stranger", agents=["coder"]))
    assert len(model.requests) == 2


@pytest.mark.parametrize("wire", ["openai", pytest.param("anthropic", marks=heavy)])
def test_429s_broken_connections_and_cut_off_replies(ask, model, configure, wire):
    if wire == "anthropic":
        configure({"environment.MODEL_ENDPOINTS": model.anthropic_url})
    whole = json.dumps(answer())
    cut = json.dumps(answer("HALF = 1\n" + ADD))[:120]
    model.script(
        Fail(429, retry_after=0),
        Say(cut, cut_off=True),
        Say(whole, broken=True),
        cut,
        whole,
    )
    result = ask()
    assert (verdicts(result), result["attempts"]) == (CLEAN, 3)
    assert files_of(result)["calc.py"] == ADD
    assert [sent.is_anthropic for sent in model.requests] == [wire == "anthropic"] * 5
    assert "cut off by the token limit" in feedback(model, 2)
    assert "no complete JSON object" in feedback(model, 4)


def test_real_findings_go_back_to_the_model(ask, model):
    faulty = (
        WRONG_ADD.replace("-> int", "-> str")
        + "\n\ndef other() -> None:\n    print(nope)  # noqa\n"
    )
    model.script(answer(faulty, checks=CLEAN), answer())
    result = ask()
    assert (verdicts(result), result["attempts"], result["findings"]) == (CLEAN, 2, [])
    for finding in ("calc.py:6 [ruff F821]", "calc.py:2 [mypy return-value]", "assert -1 == 5"):
        assert finding in feedback(model, 1)


def test_a_claim_of_clean_types_is_reported_false_and_not_cached(ask, model):
    claim = answer(MISTYPED_ADD, checks=CLEAN, mypy_clean=True)
    model.script(claim, "No.", answer(SHELL), "Still no.")
    result = ask()
    assert verdicts(result) == CLEAN | {"mypy_clean": False}
    assert (result["attempts"], result["stop_reason"]) == (4, "repairs_exhausted")
    assert files_of(result)["calc.py"] == MISTYPED_ADD
    ask(502)


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (answer(SHELL), "forbidden_api"),
        (answer(test="import subprocess\n" + TEST_ADD), "forbidden_api"),
        (answer("x = 1\n" * 2000), "output_too_large"),
        pytest.param(answer("x = 1; y = 2\n" * 201), "output_too_large", marks=heavy),
        (answer(more={"../up.py": ""}), "malformed_output"),
        (answer("def add(:"), "malformed_output"),
        (Say(json.dumps(answer()), cut_off=True), "malformed_output"),
    ],
    ids=["alias", "in a test", "long", "long once formatted", "path", "syntax", "cut off"],
)
def test_output_that_stays_unusable_is_422_with_no_artifact(ask, model, reply, code):
    model.script(default=reply)
    body = ask(422)
    assert (list(body), body["error"]["code"]) == (["error"], code)
    assert body["error"]["details"]["attempts"] == len(model.requests) == 2
    assert "a + b" not in json.dumps(body)


def test_only_new_findings_count_in_a_file_that_had_some(ask, model):
    old = "import json\nimport socket\nLIMIT:int='many'\nHOST = socket.gethostname\n\n\n"
    model.script(answer(old + ADD + "\n\nOTHER: int = 'few'\n"), answer(old + ADD))
    result = ask(goal="fix_bug", files={"calc.py": old + WRONG_ADD})
    assert old + WRONG_ADD in model.requests[0].text
    assert [line for line in feedback(model, 1).split("\n") if line.startswith("- ")] == [
        "- calc.py:11 [mypy assignment] Incompatible types in assignment "
        '(expression has type "str", variable has type "int")'
    ]
    assert (verdicts(result), files_of(result)["calc.py"]) == (CLEAN, old + ADD)


def test_the_coders_own_prompt_is_under_2000_tokens(ask, model):
    """A token is at least one byte, so bytes bound the count for any tokenizer."""
    for goal in ("implement_feature", "fix_bug", "refactor_code", "add_tests"):
        model.script(default="?")
        ask(422, goal=goal, requirements="x")
        for sent in model.requests:
            assert "JSON Schema" in sent.text
            assert len(sent.text.encode()) + 50 * len(sent.messages) < 2000  # 50: chat markup


def test_timeout_ms_bounds_a_silent_model(ask, model):
    model.script(Say("late", delay=600))
    # Until the model has been asked, or that request might reach it during the next test.
    for timeout in (300, 3000, 30_000):
        assert "timeout_ms" in ask(504, timeout_ms=timeout)["error"]["message"]
        if model.requests:
            break
    assert model.requests


def test_bad_input_costs_no_tokens(ask, model):
    assert "implement_feature" in json.dumps(ask(422, goal="write_poem"))
    assert "leaves the folder" in ask(422, files={"/etc/x.py": ""})["error"]["message"]
    assert model.requests == []


def test_a_question_reaches_the_caller_and_its_answer_reaches_the_model(ask, model):
    model.script("Integers or floats?", default="No.")
    asked = ask()
    assert (asked["stop_reason"], asked["question"]) == ("question", "Integers or floats?")
    assert (asked["artifacts"], asked["attempts"], asked["checks"]["tests_passed"]) == (
        [],
        1,
        False,
    )
    turns = [
        {"role": "user", "content": "Add."},
        {"role": "assistant", "content": asked["question"]},
    ]
    ask(422, requirements="Integers.", conversation_history=turns)
    assert "user: Add.\nassistant: Integers or floats?" in model.requests[1].text


def test_a_caller_that_cannot_answer_gets_no_question(ask, model):
    model.script(default="Integers or floats?")
    assert ask(422, allow_question=False)["error"]["code"] == "malformed_output"
    assert "question" not in model.requests[0].text
    assert "list any guesses" in feedback(model, 1)


async def test_an_agent_gets_a_question_only_if_it_allows_one(model, tmp_path):
    manifest = """
        name: relay
        version: 1.0.0
        exports: [{name: relay, handler: "relay_to_coder:relay"}]
        calls: [coder]
    """
    code = """
        from par_worker import Context

        async def relay(body: dict, ctx: Context):
            return await ctx.call("coder", "generate", body)
    """
    folder = write_agent(tmp_path, manifest, files={"relay_to_coder.py": code})
    model.script(default="Integers or floats?")
    async with (
        testing.TestAgent(AGENTS / "coder", environment=model.env) as coder,
        testing.TestAgent(folder, agents={"coder": coder}) as agent,
    ):
        assert (await agent.call("relay", request(allow_question=True)))["question"]
        with pytest.raises(CallError, match="list any guesses"):
            await agent.call("relay", request())


@heavy
def test_uses_http_lifts_the_default_list_and_not_the_operators(ask, model, configure):
    context = {"requirements": "Fetch it.", "uses_http": True}
    model.script(default=answer("import httpx, subprocess\n" + ADD))
    refused = ask(422, context=context)["error"]["details"]
    assert refused["forbidden_apis_used"] == ["subprocess"]
    configure({"settings.forbidden_apis": "[httpx, subprocess]"})
    refused = ask(422, context=context)["error"]["details"]
    assert refused["forbidden_apis_used"] == ["httpx", "subprocess"]


@heavy
def test_an_edit_keeps_a_files_line_endings(ask, model):
    old = "import os\r\n\r\n\r\n" + WRONG_ADD.replace("\n", "\r\n").rstrip()
    model.script(edits(("calc.py", "    return a - b", "    total = a+b\n    return total")))
    result = ask(goal="fix_bug", files={"calc.py": old, "test_calc.py": TEST_ADD})
    new = old.replace("return a - b", "total = a + b\r\n    return total")
    assert files_of(result)["calc.py"].rstrip() == new


def test_a_model_that_only_reads_is_stopped(ask, model):
    model.script(default={"read": ["other7.py"]})
    assert ask(422, files=padding())["error"]["details"]["attempts"] == 4
    assert "File other7.py:" in feedback(model, 1)
    assert "all that you may read" in feedback(model, 2)


@heavy
def test_a_failure_that_repeats_ends_the_repairs(ask, model):
    model.script(answer(WRONG_ADD), answer(f"# Now right.\n{WRONG_ADD}"))
    result = ask()
    assert (result["stop_reason"], result["attempts"]) == ("repeated_failure", 2)


@heavy
def test_a_rename_in_a_file_over_the_size_limit_is_one_edit(ask, model):
    uses = "".join(f"\n\ndef plus{n}(a: int) -> int:\n    return add(a, {n})\n" for n in range(101))
    files = {"calc.py": ADD + uses, "test_calc.py": TEST_ADD}
    assert files["calc.py"].count("\n") == 406
    model.script(edits(*((name, "add", "total", True) for name in files)))
    result = ask(goal="refactor_code", requirements="Rename add to total.", files=files)
    assert (verdicts(result), result["attempts"]) == (CLEAN, 1)
    assert files_of(result)["calc.py"] == files["calc.py"].replace("add", "total")
    assert result["usage"]["input_tokens"] + result["usage"]["output_tokens"] < 3000


@heavy
def test_the_stream_shows_each_stage_of_a_fix_in_a_large_project(model, sup):
    files = {**padding(), "calc.py": WRONG_ADD, "test_calc.py": TEST_ADD}
    fix = [edits(("calc.py", "a - b", new)) for new in ("a * b", "a + b")]
    model.script({"read": ["other7.py"]}, *fix)
    *progress, result = sup.stream(
        "coder", "generate_stream", request("It is wrong.", "auto", files=files)
    )
    stages = ["test", "write", "read", "write", "check", "repair", "write", "check"]
    assert [(item["type"], item["stage"]) for item in progress] == [
        ("progress", it) for it in stages
    ]
    assert (result["type"], verdicts(result), files_of(result)) == (
        "result",
        CLEAN,
        {"calc.py": ADD},
    )
    # The request shares no word with calc.py, so only the failing test can have led there.
    first = model.requests[0].text
    assert WRONG_ADD in first and "assert -1 == 5" in first and "def step" not in first


def test_the_stream_fails_as_generate_does(model, sup):
    refused = sup.call("coder", "generate_stream", request(files={"/x.py": ""}))
    ((event, data),) = read_events(refused.text.split("\n"))
    assert event == "error" and "invalid_input" in json.dumps(data)


@heavy
def test_the_best_answer_outlives_a_timeout_or_a_failing_model(ask, model):
    model.script(answer(WRONG_ADD), Fail(400, "gone"))
    result = ask()
    assert (result["stop_reason"], verdicts(result)) == (
        "model_error",
        CLEAN | {"tests_passed": False},
    )
    assert "gone" in result["model_error"]

    model.script(answer(WRONG_ADD), Say("late", delay=600))
    result = ask(timeout_ms=15_000)
    assert (result["stop_reason"], files_of(result)["calc.py"]) == ("timeout", WRONG_ADD)


@heavy
def test_an_implementation_without_tests_is_sent_back(ask, model):
    model.script(answer(test=None), answer())
    assert verdicts(ask()) == CLEAN
    assert "there are no tests" in feedback(model, 1)


@heavy
@pytest.mark.parametrize(("goal", "requirements"), [("add_tests", ""), ("auto", "Now add tests.")])
def test_added_tests_run_against_the_supplied_code(ask, model, goal, requirements):
    model.script(answer(code=None))
    result = ask(goal=goal, requirements=requirements, files={"calc.py": ADD})
    assert (verdicts(result), files_of(result)) == (CLEAN, {"test_calc.py": TEST_ADD})


@heavy
def test_a_changed_signature_is_found_in_a_file_that_was_not_edited(ask, model):
    files = {
        "calc.py": ADD,
        "test_calc.py": TEST_ADD,
        "user.py": "import calc\ncalc.add(a=1, b=2)\n",
    }
    renamed = "def add(x: int, y: int) -> int:\n    return x + y\n"
    model.script(answer(renamed, test=None), answer(f'"""Sums."""\n\n\n{ADD}', test=None))
    assert verdicts(ask(goal="refactor_code", files=files)) == CLEAN
    assert "user.py:2 [mypy call-arg]" in feedback(model, 1)


@heavy
def test_requests_that_arrive_at_once_at_two_replicas_ask_the_model_once(
    ask, model, sup, configure
):
    configure({"replicas": "2"})
    assert len(sup.status("coder")["workers"]) == 2
    model.script(Say(json.dumps(answer()), delay=1))
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: ask(), range(6)))
    assert len(model.requests) == 1
    assert sorted(result["cached"] for result in results) == [False] + [True] * 5
    assert all(result["artifacts"] == results[0]["artifacts"] for result in results)


@heavy
def test_the_cache_outlives_a_restart_but_not_a_stricter_setting(ask, model, sup, configure):
    model.script(default=answer("import math\n\nHALF = math.pi / 2\n\n\n" + ADD))
    ask()
    assert sup.http.post("/v1/agents/coder/restart").is_success
    assert ask()["cached"]
    configure({"settings.forbidden_apis": "[math]", "settings.max_repairs": "0"})
    details = ask(422)["error"]["details"]
    assert (details["forbidden_apis_used"], details["attempts"]) == (["math"], 1)


@heavy
def test_without_python_exec_the_tests_are_reported_as_not_run(ask, model, sup):
    model.script(answer())
    assert sup.http.post("/v1/agents/python-exec/stop").is_success
    try:
        result = ask()
    finally:
        sup.http.post("/v1/agents/python-exec/start")
    assert verdicts(result) == CLEAN | {"tests_passed": False}
    assert (result["stop_reason"], result["attempts"]) == ("tests_unavailable", 1)


@heavy
@pytest.mark.parametrize("asker", ["caller", "model"])
def test_with_no_index_the_tests_run_on_python_execs_own_libraries(ask, model, asker):
    declared = {"requirements.txt": "markdownify\n"}
    model.script(answer(more=declared if asker == "model" else {}))
    result = ask(files=declared if asker == "caller" else {})
    assert (result["stop_reason"], result["attempts"]) == ("passed", 1)
    assert "Nothing could be installed" in result["assumptions"][-1]


@heavy
def test_with_no_index_a_library_that_the_project_needs_costs_no_repair(ask, model):
    model.script(answer())
    result = ask(
        files={"requirements.txt": "markdownify\n", "test_more.py": "import markdownify\n"}
    )
    assert (result["stop_reason"], result["attempts"]) == ("tests_unavailable", 1)
    assert "the tests need markdownify" in result["findings"][0]["message"]


async def test_with_no_model_the_answer_says_what_to_set():
    unset = {"MODEL_ENDPOINTS": "", "MODEL_NAME": "", "OPENAI_API_KEY": "", "ANTHROPIC_API_KEY": ""}
    async with testing.TestAgent(AGENTS / "coder", environment=unset) as coder:
        with pytest.raises(CallError, match="MODEL_ENDPOINTS") as raised:
            await coder.call("generate", request())
    assert (raised.value.status, raised.value.code) == (503, "model_not_configured")
