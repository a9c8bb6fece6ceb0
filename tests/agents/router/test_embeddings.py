"""Routing by meaning: with vectors that count a few words, and with the real model."""

import pytest

from par_worker.testing import TestAgent
from tests.support.model_server import ScriptedModel
from tests.support.supervisor import REPO, Supervisor, wait_until, write_agent

MANIFEST = "name: vectors\nversion: 1.0.0\nexports: [{name: embed, handler: 'word_counts:embed'}]"
CODE = """
    import asyncio, math
    from par_worker import Context

    async def embed(texts: list[str], ctx: Context):
        ctx.state["texts"] = ctx.state.get("texts", 0) + len(texts)
        if ctx.settings.get("stall"):
            await asyncio.Event().wait()
        counts = [[0.1, *(text.count(word) for word in ("maze", "bill"))] for text in texts]
        vectors = [[n / math.hypot(*each) for n in each] for each in counts]
        return {"model": "word-counts", "vectors": vectors}
"""
ROUTER = REPO / "agents/router"
ROUTES = {
    "coder": {"examples": [f"maze {n}" for n in range(5)]},
    "billing": {"agent": "invoices", "description": "About a bill"},
    "orchestrator": {"description": "A maze and a bill"},
}


@pytest.fixture
def folder(tmp_path):
    return write_agent(tmp_path, MANIFEST, files={"word_counts.py": CODE})


async def test_examples_and_descriptions_choose_with_no_language_model(folder):
    settings = {"embedder": "vectors", "embedding_wait": 120, "routes": ROUTES}
    expected = {
        "Whip up a maze": "coder",
        "My bill is wrong": "billing",
        "Good evening": "chat",
        "The bill for the maze": "coder",  # The orchestrator is closer, but has use_embeddings off.
        "Write a poem about a maze": "chat",
    }
    with ScriptedModel() as model:
        async with (
            TestAgent(folder) as vectors,
            TestAgent(
                ROUTER, settings=settings, environment=model.env, agents={"vectors": vectors}
            ) as router,
        ):
            for message, route in expected.items():
                choice = await router.call("explain", {"message": message})
                assert (choice["route"], choice["decided_by"]) == (route, "embeddings")
            before = vectors._runtime.state["texts"]
            await router.call("explain", {"message": "Hi"})
            assert vectors._runtime.state["texts"] == before + 1
        assert model.requests == []


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"embedder": False}, "settings.embedder is off"),
        ({"embedder": "absent"}, "absent: No agent"),
        ({"embedder": "stalled", "embedding_wait": 0.01}, "stalled took longer"),
    ],
)
async def test_without_embeddings_the_rules_decide_and_the_reason_says_why(folder, settings, cause):
    async with (
        TestAgent(folder, settings={"stall": True}) as stalled,
        TestAgent(ROUTER, settings=settings, agents={"stalled": stalled}) as router,
    ):
        choice = await router.call("explain", {"message": "Good evening"})
    assert (choice["route"], choice["decided_by"]) == ("chat", "rules")
    assert f"Embeddings were not used: {cause}" in choice["reason"]


@pytest.mark.heavy
def test_the_real_model_comes_from_memory(tmp_path):
    flags = ["--pass-env", "HF_HUB_DOWNLOAD_TIMEOUT", "--pass-env", "HF_HUB_ETAG_TIMEOUT"]
    with Supervisor(tmp_path, *flags, bundled="memory,router") as sup:
        billing = "{agent: invoices, description: Questions about invoices and payments}"
        sup.configure(
            "router", {"settings.embedding_wait": "120", "settings.routes.billing": billing}
        )
        token = sup.create_token("user", agents=["router"])

        def explain(message):
            return sup.result("router", "explain", {"message": message}, token=token)

        assert "memory: the embedding model is still being downloaded" in explain("Hi")["reason"]
        wait_until(lambda: "still" not in explain("Hi")["reason"], timeout=120)
        for message, route in {
            "Sudoku solver in Python, with backtracking": "coder",
            "Which wine goes with fish?": "chat",
            "My last invoice was paid twice": "billing",
        }.items():
            choice = explain(message)
            assert (choice["route"], choice["decided_by"]) == (route, "embeddings"), choice
        assert sup.call("memory", "embed", {"texts": ["Hi"]}).status_code == 403

        sup.configure("memory", {"settings.embedding_model": "off"})
        wait_until(lambda: "memory: embeddings are turned off" in explain("Hi")["reason"])
