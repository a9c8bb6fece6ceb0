"""What the shipped agents store: how a record makes it, and how a later PAR must find it."""

import shutil
from pathlib import Path

from tests.agents.builder.samples import fix_reply
from tests.agents.coder.samples import answer, files_of, request
from tests.support.react import SHOP, act, finish

NAMES = ("builder", "chat", "coder", "python-exec", "react", "router")
MEMORY = "Zoë's parrot is blue"
MEAN = "def mean(values):\n    return sum(values) / len(values)\n"
GUARDED_MEAN = "def mean(values):\n    return sum(values) / len(values) if values else 0\n"
RECOVERY = {"code": MEAN, "function": "mean", "input": [[]]}


def use(sup, model):
    """Leaves a memory in chat, a result in the coder's cache and a lesson in the builder."""
    model.script("Noted.", answer(), fix_reply(GUARDED_MEAN, "The list is empty."))
    sup.result("chat", "chat", {"message": MEMORY, "conversation_id": "pets"})
    generated = sup.result("coder", "generate", request())
    assert generated["stop_reason"] == "passed"
    assert sup.result("builder", "execute_with_recovery", RECOVERY)["success"]
    # It names the folders of this machine, and the coder makes it again.
    shutil.rmtree(sup.workspace("coder") / "mypy")
    return {
        "digests": {name: sup.status(name)["digest"] for name in NAMES},
        "files": files_of(generated),
        "history": sup.result("builder", "list_history"),
    }


def check(sup, model, stored):
    model.script("Blue.")
    recalled = sup.result("chat", "chat", {"message": "What colour is the parrot?"})["memories"]
    assert [(each["conversation_id"], each["message"]) for each in recalled] == [("pets", MEMORY)]

    model.script()
    assert sup.result("builder", "list_history") == stored["history"]
    recovered = sup.result("builder", "execute_with_recovery", RECOVERY)
    assert (recovered["result"], recovered["errors"][0]["fix_source"]) == (0, "memory")

    _check_coders_cache(sup, model, stored)


def check_router_and_react(sup, model):
    model.script(default="A sloop.")
    routed = sup.result("router", "route", {"message": "What class of ship is that?"})
    assert (routed["agent"], routed["text"]) == ("chat", "A sloop.")
    model.script(act("read_file", path="README.md"), default=finish("Whole cents."))
    found = sup.result("react", "run", {"goal": "How are prices kept?", "files": SHOP})
    assert (found["status"], found["answer"]) == ("completed", "Whole cents.")


def check_todays_react_with_its_python_exec(sup, model):
    """An operator may have deployed a python-exec of their own, which no upgrade replaces."""
    sup.deploy(Path(__file__).parents[2] / "agents/react")
    model.script(act("run_python", code="print(1234 * 2)"), default=finish("Done."))
    files = {"requirements.txt": "# Nothing yet.", "main.py": ""}
    assert "2468" in str(sup.result("react", "run", {"goal": "Double 1234.", "files": files}))


def _check_coders_cache(sup, model, stored):
    """An entry's name depends on the versions of Python and the checkers, so it is renamed."""
    results = sup.workspace("coder") / "results"
    (entry,) = results.glob("*.json")
    released = entry.read_bytes()
    entry.unlink()
    model.script(answer(more={"other.py": "OTHER = 1\n"}))
    assert not sup.result("coder", "generate", request())["cached"]
    (entry,) = results.glob("*.json")
    entry.write_bytes(released)
    again = sup.result("coder", "generate", request())
    assert (again["cached"], files_of(again)) == (True, stored["files"])
