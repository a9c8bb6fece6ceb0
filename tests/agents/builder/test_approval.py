"""Which fixes the commands ask about, and which names they refuse."""

from types import SimpleNamespace

import click
import pytest

from par_supervisor.cli.approval import needs_of_fix
from par_supervisor.cli.create import _check_name
from par_supervisor.cli.trial import Trial
from tests.support.supervisor import write_agent

MANIFEST = "name: shop\nversion: 1\nexports: [{name: run, handler: main:run}]\nnetwork: false\n"
FILES = {"requirements.txt": "-r base.in\n", "base.in": "", "words.txt": "", "prepare.py": ""}


@pytest.mark.parametrize(
    ("changes", "need"),
    [
        ({"main.py": "def run(): ..."}, None),
        ({"words.txt": "hello", "agent.yaml": f"# A shop.\n{MANIFEST}"}, None),
        ({"agent.yaml": MANIFEST.replace("network: false", "")}, "network: false becomes true"),
        ({"agent.yaml": f"{MANIFEST}secrets: [KEY]"}, 'secrets: [] becomes ["KEY"]'),
        ({"agent.yaml": f"{MANIFEST}calls: ['*']"}, 'calls: [] becomes ["*"]'),
        ({"agent.yaml": f"{MANIFEST}environment: {{A: '${{KEY}}'}}"}, "${KEY}"),
        ({"base.in": "regex"}, 'dependencies: [] becomes ["regex"]'),
        ({"build.py": ""}, None),
        ({"lib/setup.py": ""}, "lib/setup.py: changed"),
    ],
)
def test_a_fix_needs_approval_for_all_but_code_and_content(tmp_path, changes, need):
    needs = needs_of_fix(write_agent(tmp_path, MANIFEST, "", FILES), changes)
    assert need in "\n".join(needs) if need else needs == []


def test_what_a_setup_may_run_needs_approval(tmp_path):
    folder = write_agent(tmp_path, f"{MANIFEST}setup: python prepare.py", "", FILES)
    names = ["main.py", "prepare.py", "words.txt"]  # prepare.py may import main.py.
    needs = needs_of_fix(folder, dict.fromkeys(names, "pass"))
    assert [each.partition(":")[0] for each in needs] == names


def test_a_fix_cannot_take_another_agents_name(tmp_path):
    with pytest.raises(click.ClickException, match="renames shop"):
        needs_of_fix(write_agent(tmp_path, MANIFEST), {"agent.yaml": MANIFEST.replace("shop", "b")})


def test_a_fix_that_adds_a_tool_to_a_workflow_is_not_run(tmp_path):
    manifest = "name: flow\nversion: 1\nworkflow: w.yaml\nmodel: gateway\n"
    folder = write_agent(tmp_path, manifest, files={"w.yaml": "steps: [{id: a, read: a.txt}]"})
    trial = Trial(None, folder, "run", [])
    assert not trial.uses_tools({})
    assert trial.uses_tools({"w.yaml": "steps: [{id: a, tool: send_mail}]"})


def test_a_name_that_the_model_chose_gets_no_stored_secrets():
    client = SimpleNamespace(agent_names=list, json=lambda *_: {"secrets": ["BANK_KEY"]})
    _check_name(client, "bank", True, "deploy")
    with pytest.raises(click.ClickException, match="BANK_KEY"):
        _check_name(client, "bank", False, "deploy")
