"""The overview of an empty supervisor, which then comes back with 500 agents."""

import contextlib

import pytest
from playwright.sync_api import expect

from apkg_tools.manifest import Manifest
from par_supervisor.core.data_folder import DataFolder
from par_supervisor.store.agents import AgentRecord, Package, save_agent
from par_supervisor.store.database import open_database
from tests.support.dashboard import set_hidden
from tests.support.supervisor import EXAMPLES, Supervisor, write_agent

pytestmark = pytest.mark.heavy


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    with Supervisor(tmp_path_factory.mktemp("many")) as sup:
        yield sup


def store_stopped_agents(sup, count):
    """Straight into the store, as deploying would start a worker for each."""
    with contextlib.closing(open_database(DataFolder(sup.data_dir).database)) as db:
        for number in range(count):
            manifest = Manifest(name=f"agent-{number:03}", version="1.0.0")
            package = Package(f"sha256:{number:064x}", manifest, [], [])
            save_agent(db, AgentRecord(package, stopped=True))


def test_from_no_agents_through_an_outage_to_500(sup, visit):
    page = visit()
    expect(page.get_by_text("No agents yet.")).to_be_visible()
    manifest = "{name: broken, version: 1.0.0, entrypoint: 'main:run'}"
    sup.try_deploy(
        write_agent(sup.folder / "broken", manifest, "import nope\ndef run(request): ...")
    )
    sup.stop()
    set_hidden(page, False)
    expect(page.get_by_role("status")).to_contain_text("The supervisor does not answer.")
    store_stopped_agents(sup, 498)
    sup.start()
    sup.deploy(EXAMPLES / "hello")
    set_hidden(page, False)
    expect(page.get_by_text("500 agents · 1 failed · 1 running · 498 stopped")).to_be_visible()
    expect(page.get_by_role("status")).to_have_text("")

    page.reload()  # The session has outlasted the supervisor's restart.
    names = page.locator(".agents tbody a")
    expect(names).to_have_count(50)
    assert names.all_inner_texts() == ["broken", "hello", *(f"agent-{n:03}" for n in range(48))]
    expect(page.get_by_role("row", name="broken")).to_contain_text("No module named 'nope'")
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_text("100 of 500")).to_be_visible()
    names.first.click()
    expect(page.get_by_role("heading", name="agent-048")).to_be_visible()
    page.go_back()
    expect(names.first).to_have_text("agent-048")

    page.get_by_label("Order").select_option("name")
    expect(names.first).to_have_text("agent-000")
    page.get_by_label("Order").select_option("memory")
    expect(names.first).to_have_text("hello")
    page.get_by_label("Find an agent").fill("nt-49")
    expect(names).to_have_text([f"agent-{n}" for n in range(490, 498)])
    page.get_by_label("State", exact=True).select_option("running")
    expect(page.get_by_text("No agent matches.")).to_be_visible()
