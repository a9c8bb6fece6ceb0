"""Functions that a model left unwritten. test_coder_eval.py shows when they are reported."""

import pytest

from par_coder.checks.placeholders import find_placeholders


@pytest.mark.parametrize("body", ["# Your implementation here\n    pass", "...", '"""Adds."""'])
def test_an_unwritten_function_is_found(body):
    (finding,) = find_placeholders({"calc.py": f"X = 1\ndef add(a, b):\n    {body}\n"})
    assert str(finding).startswith("calc.py:2 [tests placeholder] add does nothing yet")


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("calc.py", 'def add(a, b):\n    """Adds."""\n    return a + b\n'),
        ("calc.py", "@overload\ndef add(a: int, b: int) -> int: ...\n"),
        ("calc.py", "class Adder(Protocol):\n    def add(self) -> int: ...\n"),
        ("test_calc.py", "def callback():\n    pass\n"),
        ("notes.md", "Not Python at all."),
    ],
)
def test_what_is_written_or_empty_by_design_is_not(name, code):
    assert find_placeholders({name: code}) == []
