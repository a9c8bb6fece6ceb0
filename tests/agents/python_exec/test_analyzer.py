import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from par_python_exec.analyzer import analyze
from par_python_exec.settings import read_settings
from par_worker import AgentError
from tests.agents.python_exec.harness import Session, open_agent


@pytest.mark.parametrize(
    ("code", "tier", "patterns"),
    [
        ("print('import pandas')  # import torch", "small", set()),
        ("open('a').read()", "small", {"files"}),
        ("from urllib.request import urlopen", "small", {"network"}),
        ("import pandas as pd", "medium", {"data_frames"}),
        ("frame.groupby('a').sum().plot()", "medium", {"data_frames", "plotting"}),
        ("def f():\n    from sklearn.svm import SVC", "large", {"heavy_computation"}),
        ("sum(range(10**8))", "large", {"heavy_computation"}),
        ("np.zeros((5000, 5000))", "large", {"heavy_computation"}),
        ("sum(range(1000))", "small", set()),
        ("for a in x:\n for b in x:\n  for c in x: pass", "large", {"heavy_computation"}),
        ("range(9**9**9**9**9)", "large", {"heavy_computation"}),
        ("def broken(:", "small", set()),
    ],
)
def test_patterns_pick_the_tier(code, tier, patterns):
    analysis = analyze(code)
    assert (analysis.tier, analysis.patterns) == (tier, patterns)


@pytest.mark.parametrize(
    ("code", "refused"),
    [
        ("import socket", True),
        ("import json, socket as s", True),
        ("from socket import *", True),
        ("from urllib import request", True),
        ("def f():\n    import urllib.request", True),
        ("__import__('socket')", True),
        ("importlib.import_module('urllib.request')", True),
        ("import socketserver, urllib.parse", False),
        ("from . import socket", False),
        ("socket = 'import socket'", False),
    ],
)
def test_restricted_imports(code, refused):
    assert (analyze(code).refusal(["socket", "urllib.request"]) is not None) == refused


def test_a_refusal_names_the_line_and_runs_nothing():
    with open_agent(restricted_imports="socket, ctypes") as agent:
        session = Session(agent)
        answer = session.run("ran = 1\nimport ctypes")
        assert (answer["success"], answer["error_type"]) == (False, "RestrictedImportError")
        assert "Line 2 imports ctypes" in answer["error"]
        assert session.value("'ran' in globals()") is False


_PIECES = ["import a", "range(", "0", "1e999", "**", "*", ",", "(", ")", "\n", "\0", "-", "x", "."]


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from(_PIECES) | st.text(max_size=2), max_size=12).map("".join))
def test_any_text_can_be_analyzed(code):
    assert analyze(code).tier in ("small", "medium", "large")


@pytest.mark.parametrize(
    "code", ["1" + "+1" * 100_000, "-" * 100_000 + "1", "f" + "()" * 2000], ids=len
)
def test_deep_code_does_not_break_the_analyzer(code):
    assert analyze(code).tier == "small"


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"max_output": 512}, "such as 256MB"),
        ({"executor": "vm"}, "'direct', 'subprocess' or 'docker'"),
        ({"restricted_imports": "socket ctypes"}, "restricted_imports.0"),
        ({"max_session": 3}, "max_sessions"),
    ],
)
def test_a_bad_setting_names_its_fix(values, named):
    with pytest.raises(AgentError, match=named):
        read_settings(values)
