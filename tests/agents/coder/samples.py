"""Files and replies that the coder's tests share."""

from pathlib import Path

AGENTS = Path(__file__).parents[3] / "agents"

ADD = "def add(a: int, b: int) -> int:\n    return a + b\n"
WRONG_ADD = ADD.replace("a + b", "a - b")
MISTYPED_ADD = ADD.replace("-> int", "-> str")
TEST_ADD = "from calc import add\n\n\ndef test_add() -> None:\n    assert add(2, 3) == 5\n"


def answer(code=ADD, test=TEST_ADD, more=None, **claims):
    files = {"calc.py": code, "test_calc.py": test, **(more or {})}
    artifacts = [
        {"filename": name, "language": "python", "code": text}
        for name, text in files.items()
        if text is not None
    ]
    return {"plan": "Add them.", "artifacts": artifacts, "assumptions": ["Integers."], **claims}


def request(requirements="Add two numbers.", goal="implement_feature", **fields):
    return {"goal_text": goal, "context": {"requirements": requirements}, **fields}


def files_of(result):
    return {artifact["filename"]: artifact["code"] for artifact in result["artifacts"]}


def edits(*changes, **fields):
    """A reply with an edit for each (filename, old, new), or (filename, old, new, all)."""
    keys = ("filename", "old", "new", "all")
    return {
        "plan": "Edit.",
        "edits": [dict(zip(keys, it, strict=False)) for it in changes],
        **fields,
    }


def padding(count=30):
    """Modules that have nothing to do with the request, and that together are too long to show."""
    body = "".join(f"def step{n}(x: int) -> int:\n    return x * {n}\n\n\n" for n in range(20))
    return {f"other{n}.py": body.rstrip() + "\n" for n in range(count)}
