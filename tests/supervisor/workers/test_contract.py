"""What the supervisor makes of a worker that says something else than today's does."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.supervisor import Supervisor, wait_until, write_agent

MANIFEST = "name: odd\nversion: 1.0.0\nexports: [{name: go, handler: 'main:go'}]"
MAIN = """
from par_worker import AgentError, Context

async def go(ctx: Context):
    try:
        await ctx.runtime.link.request("from_a_later_release")
    except AgentError as error:
        return error.code
"""
OTHER_VERSION = "import par_worker._process.main as main\nmain.VERSION += 1"
ANSWERING_ONLY = """
from par_wire.link import Link
everything = Link.capabilities.fget
Link.capabilities = property(lambda link: [c for c in everything(link) if c not in {}])
"""


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    with Supervisor(tmp_path_factory.mktemp("contract")) as supervisor:
        yield supervisor


def test_an_unknown_message_gets_an_error_and_its_worker_lives_on(sup, tmp_path):
    sup.deploy(write_agent(tmp_path, MANIFEST, MAIN))
    assert [sup.result("odd", "go") for _ in range(2)] == ["unknown_message"] * 2
    assert sup.status("odd")["restarts"] == 0


@pytest.mark.parametrize(
    ("change", "refusal"),
    [(OTHER_VERSION, "worker contract"), (ANSWERING_ONLY.format(["withdraw"]), "`withdraw`")],
)
def test_a_worker_that_could_not_be_controlled_gets_no_calls(sup, tmp_path, change, refusal):
    reply = sup.try_deploy(write_agent(tmp_path, MANIFEST, MAIN + change))
    assert reply.status_code == 422 and refusal in reply.json()["error"]["message"]


def test_a_worker_without_the_optional_messages_serves_and_is_replaced(sup, tmp_path):
    optional = ["calls_finished", "end_streams", "route_changed"]
    sup.deploy(write_agent(tmp_path, MANIFEST, MAIN + ANSWERING_ONLY.format(optional)))
    assert sup.result("odd", "go") == "unknown_message"
    assert sup.act("odd", "stop")["draining"] == []


CALLEE = """
import asyncio
from par_worker import Context

async def go(ctx: Context, hold: bool = False):
    if hold:
        (ctx.workspace / "held").touch()
        while (ctx.workspace / "held").exists():
            await asyncio.sleep(0.02)
    return VERSION
"""
CALLS_AS_IT_STARTS = """
import asyncio, contextlib
from starlette.applications import Starlette
from par_worker import current_context

@contextlib.asynccontextmanager
async def lifespan(app):
    ctx = current_context()
    holding = asyncio.create_task(ctx.call("callee", "go", {"hold": True}))
    while not (ctx.workspace / "upgraded").exists():
        await asyncio.sleep(0.02)
    (ctx.workspace / "answer").write_text(str(await ctx.call("callee", "go", {})))
    holding.cancel()
    yield

app = Starlette(lifespan=lifespan)
"""


def test_a_worker_that_is_not_yet_ready_hears_that_its_callee_was_upgraded(sup, tmp_path):
    def deploy_callee(version):
        manifest = MANIFEST.replace("odd", "callee")
        sup.deploy(write_agent(tmp_path / "callee", manifest, f"{CALLEE}VERSION = {version}"))

    manifest = "name: early\nversion: 1.0.0\napp: main:app\ncalls: [callee]"
    caller = write_agent(tmp_path / "early", manifest, CALLS_AS_IT_STARTS)
    deploy_callee(1)
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(sup.deploy, caller)
        wait_until((sup.workspace("callee") / "held").exists)
        deploy_callee(2)
        (sup.workspace("early") / "upgraded").touch()
        starting.result()
    assert (sup.workspace("early") / "answer").read_text() == "2"
