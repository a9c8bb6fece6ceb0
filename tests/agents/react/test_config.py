import json
import platform
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from par_worker import AgentError, CallError
from tests.support.react import AGENTS, FIX, act, finish, write_files


async def test_the_first_prompt_has_the_persona_the_surroundings_and_the_map(run, model):
    days = [datetime.now(UTC).date()]
    await run(finish(), goal="Why is {{ 7 * 7 }} ${HOME} shown?", persona="architect")
    days.append(datetime.now(UTC).date())
    system, goal = (message["content"] for message in model.requests[0].messages)
    assert system.startswith("You are Architect, a software architect")
    assert "- Name the trade-offs" in system
    assert "Working folder: ./" in system
    assert f"Operating system: {platform.system()}" in system
    assert any(f"Date: {day}" in system for day in days)
    assert "def apply_discount(cents, percent)  # Take a percentage off a price." in goal
    assert "Goal: Why is {{ 7 * 7 }} ${HOME} shown?" in goal


async def test_variables_replace_the_defaults(run, model):
    await run(finish())
    body = model.requests[0].body
    assert (body["temperature"], body["max_tokens"], body["stop"]) == (
        0.1,
        4096,
        ["\nObservation:"],
    )

    variables = {"REACT_NAME": "Ada: #1", "REACT_TEMPERATURE": "0.7", "REACT_NATIVE_TOOLS": "false"}
    await run(finish(), environment=variables)
    assert model.requests[0].text.startswith("You are Ada: #1, a software engineer")
    assert model.requests[0].body["temperature"] == 0.7
    assert "tools" not in model.requests[0].body


async def test_the_reviewer_cannot_write(run, model):
    write = act("write_file", path="a", content="b")
    result = await run(FIX, write, finish(), persona="reviewer")
    assert (result["diff"], result["artifacts"]) == ("", [])
    assert all("read-only" in step["observation"] for step in result["steps"][:2])
    assert "edit_file" not in json.dumps(model.requests[0].body)


async def test_an_operator_can_add_personas_and_replace_templates(open_agent, model, tmp_path):
    own = {
        "prompts/personas.yaml": "format: 1\npersonas: {poet: {name: P, role: '${ROLE:rhymes}'}}",
        "prompts/system.j2": "{{ persona.name }} {{ persona.role }}",
    }
    settings = {"personas": {"poet": {"name": "Bard"}}}
    model.script(finish())
    async with open_agent(settings, workspace=write_files(tmp_path, own)) as agent:
        await agent.call("run", {"goal": "Sing.", "persona": "poet"})
        assert model.requests[0].messages[0]["content"] == "Bard rhymes"

        write_files(tmp_path, {"prompts/system.j2": "{{ nothing }}"})
        with pytest.raises(CallError, match=r"system\.j2 can't be used: 'nothing' is undefined"):
            await agent.call("run", {"goal": "Sing."})


@pytest.mark.parametrize(
    ("given", "status", "complaint"),
    [
        ({"persona": "poet"}, 422, "Choose from: coder, reviewer, architect"),
        ({"goal": " "}, 422, "say what to find out"),
        ({"max_turns": 0}, 422, "max_turns"),
        ({"files": {"../a": ""}}, 422, "leaves the folder"),
        ({"files": {"a": "", "a/b": ""}}, 422, "both a file and a folder"),
        ({"files": {"a": "", "./a": ""}}, 422, "same file"),
        ({"files": {"a": {"base64": "!"}}}, 422, "not valid base64"),
        ({"settings": {"map_token": 1}}, 500, "map_token"),
        ({"environment": {"REACT_MAX_TOKENS": "many"}}, 500, "model.max_tokens"),
        ({"environment": {"MODEL_ENDPOINTS": ""}}, 503, "MODEL_ENDPOINTS"),
    ],
)
async def test_bad_input_is_refused_before_any_model_call(run, model, given, status, complaint):
    with pytest.raises((AgentError, CallError), match=complaint) as caught:
        await run(**given)
    assert (caught.value.status, model.requests) == (status, [])


def test_a_worker_starts_without_the_heavy_libraries():
    code = "import sys, par_worker.testing as t\nwith t.TestAgent(): print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=AGENTS / "react", text=True)
    assert "par_react.main" in loaded.split()
    assert not {"fastembed", "tree_sitter", "numpy", "jinja2", "mcp"} & set(loaded.split())
