from tests.support.react import FIX, act, finish

DELEGATE = act("delegate", goal="Correct the divisor.", paths=["shop/pricing.py", "docs"])


async def test_a_worker_has_a_fresh_context_and_only_the_named_paths(run, model):
    result = await run(
        act("read_file", path="README.md"),
        DELEGATE,
        act("list_files"),
        act("read_file", path="shop/cart.py"),
        act("write_file", path="shop/pricing.py.bak", content=""),
        act("grep", pattern="Cart"),
        act("search_knowledge", query="customer"),
        DELEGATE,
        FIX,
        finish("It divided by ten.", verified=["Line 3 has 100."]),
        finish("Fixed by a worker."),
    )
    opening = model.requests[2]
    assert len(opening.messages) == 2
    assert "Correct the divisor." in opening.text
    assert all(word not in opening.text for word in ("Fix the discount", "whole cents", "cart.py"))

    worker = [step["observation"] for step in result["steps"] if step["agent"] == "worker 1"]
    assert worker[0] == "shop/pricing.py"
    assert all("not among your paths" in said for said in worker[1:3])
    assert worker[3] == "Matching lines: 0"
    assert "Nothing matches" in worker[4]
    assert "can't delegate" in worker[5]

    manager = model.requests[-1].text
    assert "It divided by ten.\nIt verified: Line 3 has 100." in manager
    assert "Files it changed: shop/pricing.py" in manager
    assert "not among your paths" not in manager
    assert "Steps left: 20." in manager
    assert [artifact["filename"] for artifact in result["artifacts"]] == ["shop/pricing.py"]


async def test_a_worker_spends_the_same_budget(run, model):
    searches = [act("read_file", path=f"docs/{n}") for n in range(3)]
    result = await run(DELEGATE, *searches, finish("Found none."), finish("Unsure."), max_turns=5)
    assert len(model.requests) == 5 + 1
    assert "budget_exhausted: No steps are left. Found none." in model.requests[-1].text
    assert result["status"] == "budget_exhausted"


async def test_a_stuck_worker_leaves_the_manager_steps_to_recover(run):
    result = await run(
        DELEGATE, act("list_files"), "Nothing yet.", FIX, finish(), settings={"worker_turns": 1}
    )
    assert not result["steps"][1]["ok"]
    assert result["status"] == "completed"


async def test_a_reviewers_worker_cannot_write_either(run):
    assert (await run(DELEGATE, FIX, finish(), finish(), persona="reviewer"))["diff"] == ""
