"""What code can do in a session, and what comes back."""

import base64
import json

import pytest

from tests.agents.python_exec.harness import PNG, Session, waiting_for


def test_variables_functions_classes_and_imports_last(session):
    session.value(
        "import math\nside = 3\ndef area(): return side ** 2\n"
        "class Box:\n    def size(self): return math.sqrt(area())"
    )
    assert session.value("Box().size()") == 3.0


def test_the_answer_has_output_result_and_variables(session):
    code = "import sys\nprint('out')\nprint('err', file=sys.stderr)\ntotal = n + 1\ntotal * 2"
    answer = session.run(code, context={"n": 2**53})
    assert answer.pop("duration_ms") > 0
    assert answer == {
        "success": True,
        "stdout": "out\n",
        "stderr": "err\n",
        "result": 2**54 + 2,
        "results": {"total": 2**53 + 1},
        "images": [],
        "files": {},
        "omitted_files": [],
        "error": None,
        "error_type": None,
        "session_reset": False,
        "tier": "small",
        "patterns": [],
    }


def test_results_holds_only_what_this_call_set(session):
    session.value("a = 1\nb = 2")
    assert session.run("a = 1\n_hidden = 3\nglobals()['c'] = 4")["results"] == {"a": 1, "c": 4}


def test_top_level_await_keeps_one_event_loop(session):
    session.value("import asyncio\nasync def later(): return 7\nawait asyncio.sleep(0)")
    session.value("await asyncio.sleep(0)\ntask = asyncio.create_task(later())")
    assert session.value("await task") == 7
    assert session.value("asyncio.run(later())") == 7


def test_a_traceback_shows_the_users_lines_and_no_others(session):
    session.value("def divide(a, b):\n    return a / b")
    answer = session.run("kept = 1\ndivide(1, 0)")
    assert (answer["success"], answer["error_type"]) == (False, "ZeroDivisionError")
    assert 'File "<cell 2>", line 2, in <module>\n    divide(1, 0)' in answer["error"]
    assert 'File "<cell 1>", line 2, in divide\n    return a / b' in answer["error"]
    assert answer["error"].count("File ") == 2
    assert session.value("kept") == 1


@pytest.mark.parametrize(
    ("code", "error_type"),
    [
        ("def broken(:", "SyntaxError"),
        ("(" * 5000, "SyntaxError"),
        ("input()", "EOFError"),
        ("raise SystemExit(2)", "SystemExit"),
        ("def f(): f()\nf()", "RecursionError"),
        ("import asyncio\nawait asyncio.sleep(0)\n{}['k']", "KeyError"),
        ("raise ValueError('\\ud800' + 'x' * 20_000_000)", "ValueError"),
    ],
    ids=lambda value: value[:20],
)
def test_code_that_fails_leaves_the_session_whole(session, code, error_type):
    session.value("kept = 1")
    answer = session.run(code)
    assert (answer["error_type"], answer["session_reset"]) == (error_type, False)
    assert "par_python_exec" not in answer["error"]
    assert session.value("kept") == 1


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("[float('nan'), float('inf'), -float('inf')]", ["NaN", "Infinity", "-Infinity"]),
        ("b'\\x00\\xff'", {"base64": "AP8="}),
        ("{3, 1, 2}", [1, 2, 3]),
        ("loop = [1]\nloop.append(loop)\nloop", [1, "<circular reference>"]),
        ("{(1, 2): None, 3: (4,)}", {"(1, 2)": None, "3": [4]}),
        ("import datetime\ndatetime.date(2026, 1, 2)", "2026-01-02"),
        ("'\\ud800'", "?"),
        ("2 ** 20000", "0x1" + "0" * 5000),
    ],
    ids=lambda value: str(value)[:20],
)
def test_any_result_is_valid_json(session, code, expected):
    answer = session.run(code)
    json.dumps(answer, allow_nan=False)
    assert answer["result"] == expected


def test_a_value_whose_repr_fails_is_still_described(session):
    assert "Bad" in session.value("class Bad:\n    def __repr__(self): 1 / 0\nBad()")


def test_large_results_arrive_whole_and_huge_ones_are_described(session):
    assert session.value("'x' * 5_000_000") == "x" * 5_000_000
    assert "Too large to return" in session.value("'x' * 50_000_000")
    assert "Too large to return" in session.value("'\\0' * 5_000_000")


@pytest.mark.heavy
def test_a_result_of_too_many_values_is_described(session):
    assert "Too large to return" in session.value("[()] * 1_000_000")


def test_a_huge_or_stuck_variable_does_not_cost_the_session(session):
    big = "import collections\nmany = collections.deque(range(100_000))"
    assert "100,000 items" in session.run(big)["results"]["many"]
    stuck = "class Stuck:\n    def __repr__(self):\n        while True: pass\nstuck = Stuck()"
    answer = session.run(stuck, timeout=0.2)
    assert (answer["error_type"], answer["session_reset"]) == ("TimeoutError", False)


def test_tables_arrays_and_figures(session):
    table = session.value(
        "import numpy as np, pandas as pd, matplotlib.pyplot as plt\n"
        "days = pd.to_datetime(['2026-01-02', None])\n"
        "pd.DataFrame({'n': [1, 2], 'x': [0.5, np.nan], 'd': days})"
    )
    assert table["columns"] == ["n", "x", "d"]
    assert table["rows"] == [[1, 0.5, "2026-01-02T00:00:00"], [2, None, None]]
    assert table["text"].split("\n")[0].split() == ["n", "x", "d"]
    long = session.value("pd.Series(range(1000))")
    assert (long["shape"], len(long["rows"])) == ([1000, 1], 100)
    assert session.value("[np.int64(3), np.eye(2)]") == [3, [[1, 0], [0, 1]]]

    shown = "plt.plot([1]); plt.show(); plt.close()\nplt.plot([2]); plt.show()\nplt.plot([3])"
    images = session.run(shown)["images"]
    assert len({image["base64"] for image in images}) == 3
    assert all(base64.b64decode(image["base64"]).startswith(PNG) for image in images)
    assert session.run("1")["images"] == []
    events = list(session.stream("plt.figure()"))
    assert [event["type"] for event in events] == ["image", "result"]


def test_output_of_c_code_and_child_processes_is_captured(session):
    answer = session.run(
        "import ctypes, os, subprocess, sys\nprint('python')\nctypes.CDLL(None).puts(b'c')\n"
        "subprocess.run([sys.executable, '-c', 'print(\"child\")'])\nos.system('echo shell >&2')"
    )
    assert (answer["stdout"], answer["stderr"]) == ("python\nc\nchild\n", "shell\n")


def test_long_output_keeps_its_head_and_tail(session):
    stdout = session.run("print('first'); print('é' * 3_000_000); print('last')")["stdout"]
    assert stdout.startswith("first\néé")
    assert stdout.endswith("éé\nlast\n")
    assert "bytes omitted" in stdout
    assert len(stdout.encode()) < 2**20 + 100


def test_endless_output_is_capped_in_a_stream_too(session):
    *events, result = session.stream("while True: print('x' * 100_000)", timeout=0.7)
    assert result["error_type"] == "TimeoutError"
    assert len(result["stdout"]) < 2**20 + 100
    assert sum(len(event["text"]) for event in events) < 2**20 + 100
    assert session.run("print('next')")["stdout"] == "next\n"


def test_output_streams_while_the_code_still_runs(session):
    folder = session.folder
    events = session.stream(f"print('early', end='')\n{waiting_for('go')}6 * 7")
    assert next(events) == {"type": "stdout", "text": "early"}
    (folder / "go").touch()
    (result,) = events
    assert (result["type"], result["result"], result["stdout"]) == ("result", 42, "early")


def test_pytest_runs_uploaded_files_and_sees_an_edit(session):
    test = "from calc import add\ndef test_add(tmp_path): assert add(1, 2) == 3"
    run = "import pytest\nint(pytest.main(['-q', '-p', 'no:hypothesispytest']))"
    files = {"calc.py": "def add(a, b): return a - b", "tests/test_calc.py": test}
    failed = session.run(run, files=files)
    assert failed["result"] == 1
    assert "FAILED tests/test_calc.py::test_add" in failed["stdout"]
    assert failed["files"] == {}
    assert session.value(run, files={"calc.py": "def add(a, b): return a + b"}) == 0


def test_multiprocessing_and_a_bare_fork_work(session):
    pool = "import multiprocessing\nwith multiprocessing.get_context('fork').Pool(2) as pool:\n"
    session.value(f"def double(n): return 2 * n\n{pool}    doubled = pool.map(double, [1, 2])")
    assert session.value("doubled") == [2, 4]
    assert session.value("import os\npid = os.fork()\npid and os.waitpid(pid, 0)[1]") == 0
    assert session.value("1 + 1") == 2


def test_new_sessions_draw_different_random_numbers(agent):
    code = "import numpy, random\n[numpy.random.rand(), random.random()]"
    first, second = Session(agent).value(code), Session(agent).value(code)
    assert first[0] != second[0]
    assert first[1] != second[1]
