import argparse
import inspect
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from par_coder.checks.forbidden import check_forbidden
from par_coder.checks.syntax import syntax_error
from par_coder.settings import FORBIDDEN_APIS


def used(code, apis=FORBIDDEN_APIS):
    return {finding.code for finding in check_forbidden({"a.py": code}, apis)}


@pytest.mark.parametrize(
    "code",
    [
        "import re\nre.compile('a')",
        "from re import compile\ncompile('a')",
        "def evaluate(): ...\nevaluate()",
        "# open a socket, then eval()\nword = 'subprocess'",
        "import ast\nast.literal_eval('1')",
        "model.eval()\ncursor.exec('x')",
        "requests = []\nrequests.append(1)\ndef f(socket): socket.send(b'')",
        "import platform\nplatform.system()",
        "import os\nos.path.join(os.environ[name], getattr(os, 'sep'))",
        "import os\nos.environ.get(name)",
        "from shop import requests\nfrom . import socket\nfrom .httpx import x",
        "import socketserver_notes, subprocess_helpers",
        "def f(): return compile('a')\ndef compile(x): ...",
        "def f(eval): return eval(1)",
        "def f():\n    exec = print\n    exec(1)",
        "[eval(1) for eval in functions]",
        "getattr(thing, name)",
        "import sys\nsys.modules[__name__].x",
        "import importlib\nimportlib.import_module('json')",
        "import os\nnode = os\nwhile node: node = node.left or node.right",
    ],
)
def test_lookalikes_are_allowed(code):
    assert used(code) == set()


@pytest.mark.parametrize(
    ("code", "api"),
    [
        ("from os import system as s\ns('ls')", "os.system"),
        ("import os\ngetattr(os, 'system')('ls')", "os.system"),
        ("import os as o\no.popen('ls')", "os.popen"),
        ("import os.path\nos.system('ls')", "os.system"),
        ("import os\na = os\nb, c = a, 1\nb.system('ls')", "os.system"),
        ("import os\ndef f(o=os): o.system('ls')", "os.system"),
        ("import os\n(o := os).system('ls')", "os.system"),
        ("import os\ng = getattr\ng(os, 'sys' + 'tem')", "os.system"),
        ("import os\ngetattr(os, name)", "os.system"),
        ("import os\nos.__dict__['system']", "os.system"),
        ("import os\nvars(os).get('system')", "os.system"),
        ("import os\nglobals()['os'].system", "os.system"),
        ("import sys\nsys.modules['os'].system", "os.system"),
        ("from os import *\nsystem('ls')", "os.system"),
        ("import shutil\nshutil.os.system('ls')", "os.system"),
        ("from helper import os\nos.system('ls')", "os.system"),
        ("import posix\nposix.system('ls')", "os.system"),
        ("eval('1')", "eval"),
        ("list(map(eval, lines))", "eval"),
        ("eval = eval", "eval"),
        ("x = eval('1')\ndef eval(x): ...", "eval"),
        ("def eval(x): ...\ndel eval\neval('1')", "eval"),
        ("if False:\n    eval = None\neval('1')", "eval"),
        ("def f(eval=eval): ...", "eval"),
        ("class A:\n    def eval(self): return eval('1')", "eval"),
        ("def f(eval): ...\ndef g(): eval('1')", "eval"),
        ("f'{eval(x)}'", "eval"),
        ("\uff45val('1')", "eval"),
        ("# coding: unicode_escape\n#\\u000aeval('1')\n", "eval"),
        ("import builtins as b\nb.exec('1')", "exec"),
        ("from builtins import exec as run", "exec"),
        ("__builtins__['exec']('1')", "exec"),
        ("compile('1', 'f', 'eval')", "compile"),
        ("__import__('json')", "__import__"),
        ("import importlib\nimportlib.import_module(name)", "__import__"),
        ("from importlib import import_module as i\ni('subprocess')", "subprocess"),
        ("def f():\n    import subprocess as sp", "subprocess"),
        ("import asyncio\nasyncio.create_subprocess_shell('ls')", "subprocess"),
        ("from socket import *", "socket"),
        ("import requests.sessions", "requests"),
        ("from httpx import get", "httpx"),
        ("from urllib.request import urlopen", "urllib.request"),
        ("import urllib\nurllib.request.urlopen(url)", "urllib.request"),
        ("from urllib import request", "urllib.request"),
    ],
)
def test_forbidden_through_any_alias(code, api):
    assert api in used(code)


def test_a_finding_gives_the_line_and_the_real_name():
    (finding,) = check_forbidden({"a.py": "import os as o\n\no.system('x')"}, FORBIDDEN_APIS)
    assert str(finding).startswith("a.py:3 [forbidden os.system] os.system is not allowed")


def test_parsing_a_url_is_allowed():
    assert (
        used("import urllib.parse\nfrom urllib.parse import quote\nurllib.parse.urlsplit(x)")
        == set()
    )


def test_the_list_is_a_setting():
    code = "import subprocess, pickle\nfrom shutil import rmtree, copy\nopen('f')"
    assert used(code, ["pickle", "shutil.rmtree", "open"]) == {"pickle", "shutil.rmtree", "open"}


def test_a_value_taken_from_a_forbidden_module_is_one_use():
    code = "from socket import *\nimport socket\nwait = socket.DEFAULT\nprint(wait, len(x))"
    assert [finding.line for finding in check_forbidden({"a.py": code}, ["socket"])] == [1, 2, 3]


def test_aliases_that_multiply_do_not_hang_the_check():
    code = "import os\na = os\n" + "a = a.os or a.sys or a.vars or a.nt\n" * 100 + "a.system()"
    assert "os.system" in used(code)


def test_a_long_real_module_raises_no_false_alarm():
    assert used(inspect.getsource(argparse)) == set()


@pytest.mark.parametrize(
    "code", ["def f(:", "x = '\0'", "x = " + "-" * 5000 + "1", "1+" * 300 + "1"]
)
def test_source_that_cannot_be_read_is_a_finding(code):
    assert syntax_error("a.py", code).code == "syntax"


NAMES = st.from_regex(r"[a-z]{1,6}_", fullmatch=True)


@settings(derandomize=True, database=None, max_examples=40, deadline=None)
@given(st.lists(NAMES, min_size=1, max_size=12, unique=True), st.sampled_from(["system", "getcwd"]))
def test_a_chain_of_aliases_changes_nothing(names, function):
    steps = [f"{new} = {old}" for old, new in itertools.pairwise(names)]
    code = "\n".join([f"import os as {names[0]}", *steps, f"{names[-1]}.{function}()"])
    assert used(code) == ({"os.system"} if function == "system" else set())
