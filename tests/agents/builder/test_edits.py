"""The pure parts: merging a rewrite, replaying a fix, the policy, and reading traces."""

import ast

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from par_builder.checks import check_policy
from par_builder.failure import Failure, own_frames, split_exception
from par_builder.repair.diffs import Edit, apply_edit, edits_between
from par_builder.repair.merge import merge_rewrite
from par_builder.repair.rules import fixes_by_rule
from par_builder.settings import Settings

seeded = settings(derandomize=True, database=None, max_examples=40, deadline=None)
SHOP = """\
# A shop.
import math  # for floor
import os

RATE = 2  # per cent


class Shop:
    @staticmethod
    async def price(
        base,  # in cents
    ):
        '''The price.'''
        # Round down.
        if base:
            return math.floor(base / 0)  # whole cents
        return   0


def home():
    return os.getcwd( )
"""
FIXED = SHOP.replace("base / 0", "base / RATE")
METHOD = "async def price(base):\n  if base:\n    return math.floor(base / RATE)\n  return 0\n"


@pytest.mark.parametrize(
    "rewrite",
    [
        METHOD,
        "class Shop:\n" + METHOD.replace("\n", "\n  ").join(["  ", ""]),
        ast.unparse(ast.parse(FIXED)),
    ],
    ids=["a method", "its class", "the whole file"],
)
def test_a_rewrite_changes_only_what_it_changes(rewrite):
    assert merge_rewrite(SHOP, rewrite) == FIXED


def test_a_rewrite_can_add_and_replace_imports():
    source = "import statistcs  # slip\nimport os\n\n\ndef f():\n    return statistcs.mean([os])\n"
    merged = merge_rewrite(source, "import statistics\ndef f():\n  return statistics.mean([os])")
    assert (
        merged == "import os\nimport statistics\n\n\ndef f():\n    return statistics.mean([os])\n"
    )


def test_a_rewrite_of_a_constant_keeps_the_rest():
    source = "A = 1  # one\nB = 2\n\n\ndef f():\n    return A / B\n"
    assert merge_rewrite(source, "B = 3\n") == source.replace("B = 2", "B = 3")


@seeded
@given(st.lists(st.integers(0, 20), min_size=2, unique=True), st.data())
def test_a_fix_replays_at_another_indent(numbers, data):
    before = [f"a{number} = 1" for number in numbers]
    after = list(before)
    at = data.draw(st.integers(0, len(before)))
    after[at : at + data.draw(st.integers(0, 2))] = data.draw(st.sampled_from([["b"], ["b", "c"]]))
    source = "".join(f"    {line}\n" for line in before)
    for edit in edits_between("\n".join(before), "\n".join(after)):
        source = apply_edit(source, edit)
    assert source == "".join(f"    {line}\n" for line in after)


def test_a_fix_that_fits_twice_is_not_replayed():
    assert apply_edit("a = 1\nif a:\n    a = 1\n", Edit(old="a = 1", new="a = 2")) is None


@pytest.mark.parametrize(
    ("code", "is_allowed"),
    [
        ("import re\nre.compile('a')  # socket\ndef evaluate(): pass", True),
        ("def compile(): pass\ncompile()", True),
        ("from os import system as s", False),
        ("import os\ngetattr(os, 'system')", False),
        ("import os.path\nos.popen('a')", False),
        ("import importlib\nimportlib.import_module('socket')", False),
        ("def f():\n    import urllib.request", False),
        ("run = eval", False),
    ],
)
def test_the_policy(code, is_allowed):
    apis = Settings().forbidden_apis
    assert (check_policy("a.py", code, apis) is None) == is_allowed
    assert check_policy("a.py", code, apis, before=code) is None


@seeded
@given(st.text(), st.integers(1, 10**6))
def test_any_trace_is_read(noise, line):
    frames = [("/x/site-packages/main.py", 1), ("/code/app/main.py", line), ("/code/domain.py", 2)]
    trace = "".join(f'  File "{path}", line {n}, in f\n' for path, n in frames)
    found = own_frames(
        f"{noise}Traceback (most recent call last):\n{trace}", ["main.py", "app/main.py"]
    )
    assert [(each.file, each.line) for each in found] == [("app/main.py", line)]
    assert split_exception(f"a.KeyError: {noise}") == ("KeyError", noise)


@pytest.mark.parametrize(
    "source",
    ["def f(s):\n    return n\n", "def f(nn):\n    return n" + " + 1" * 500],
    ids=["unlike", "deep"],
)
def test_the_rules_do_not_guess(source):
    frames = [{"file": "a.py", "line": 2}]
    failure = Failure(error_type="NameError", message="name 'n' is not defined", frames=frames)
    assert fixes_by_rule(source, failure) == []
    assert len(fixes_by_rule("def f(nn):\n    return n\n", failure)) == 1
