"""What people type in IPython."""

import random

import pytest

from par_python_exec.analyzer import analyze
from tests.agents.python_exec.harness import Session, open_agent


@pytest.fixture(scope="module")
def shared(agent):
    """One session for many cells, as importing IPython, pandas and matplotlib takes a while."""
    session = Session(agent)
    session.value("import asyncio, pandas as pd\nasync def later(n): return n")
    return session


def test_display_shows_objects_in_order_without_loading_ipython(session):
    session.value("class Note:\n    def _repr_markdown_(self): return '# Hi'")
    answer = session.run("print(1); display('two', Note()); print(3)")
    assert (answer["stdout"], answer["results"]) == ("1\n'two'\n# Hi\n3\n", {})
    assert session.run("x = (")["error_type"] == "SyntaxError"
    assert session.value("import sys; 'IPy' + 'thon' in sys.modules") is False


@pytest.mark.parametrize(
    ("code", "result", "printed"),
    [
        ("display(pd.DataFrame({f'column{n}': [n] for n in range(30)}))", None, "column15"),
        ("task = asyncio.create_task(later(1))\nawait task", 1, ""),
        ("both = asyncio.gather(later(1), later(2))\nawait both", [1, 2], ""),
        ("await later(0)\nasyncio.get_running_loop().is_running()", True, ""),
        ("async with asyncio.timeout(60):\n    n = await later(3)\nn", 3, ""),
        ("asyncio.run(later(4))", 4, ""),
        ("6 * 7; # quietly", None, ""),
        ("'a;' # ;", "a;", ""),
        ("    n = 2\n    n * 2", 4, ""),
        (">>> for n in (1, 2):\n...     print(n)", None, "1\n2\n"),
        ("%time n = sum(range(4))\nn", 6, "Wall time"),
        ("%%time\nn = 5\nn + 1", 6, "Wall time"),
        ("%timeit -n1 -r1 len('')", None, "per loop"),
        ("word = 'there'\n!echo hi {word}", None, "hi there\n"),
        ("def f(word):\n    !echo $word\nf('local')", None, "local\n"),
        ("lines = !printf 'a\\nb'\nlines", ["a", "b"], ""),
        ("%%bash\necho $((1 + 1))", None, "2\n"),
        ("%%writefile made.py\nprint('ran')", None, "Writing made.py"),
        ("%%capture caught\nprint('hidden')", None, ""),
        ("len?", None, "Return the number of items"),
        ("who", None, "later"),
        ("%matplotlib inline\n%load_ext autoreload\n%pip install x\nawait later(5)", 5, ""),
        ("from IPython.display import *\ndisplay(HTML('<b>'))\nMarkdown('*a*')", "*a*", "<b>\n"),
    ],
)
def test_a_cell_does_what_it_does_in_ipython(shared, code, result, printed):
    answer = shared.run(code)
    assert (answer["error"], answer["result"]) == (None, result)
    assert printed in answer["stdout"] if printed else answer["stdout"] == ""
    assert not {"In", "Out", "exit", "get_ipython"} & set(answer["results"])


def test_what_earlier_cells_left_is_there(session):
    for code in ("1", "2", "x = 0", "3", "from __future__ import annotations", "import asyncio"):
        session.value(code)
    assert session.value("def f(a: Unknown): ...\n[_, __, ___]") == [3, 2, 1]
    session.value("both = asyncio.gather(asyncio.sleep(0, 'a'), asyncio.sleep(0, 'b'))")
    assert session.value("await both") == ["a", "b"]
    session.value("range(3), bytes(10**7)\nbytes(10**7)")
    assert "too large" in session.value("_")
    session.value("import gettext; gettext.install('none'); 1")
    assert session.value("_('mine')") == "mine"


def test_pictures_are_displayed_once(shared):
    shared.value("%matplotlib inline\nimport IPython.display as ip, matplotlib.pyplot as plt")
    answer = shared.run(
        "fig, axes = plt.subplots(figsize=(1, 1))\ndisplay(fig)\nfig.savefig('a.png')"
    )
    assert (len(answer["images"]), answer["stdout"], answer["stderr"]) == (1, "", "")
    assert len(shared.run("ip.display(ip.Image('a.png'), fig)")["images"]) == 2


@pytest.mark.parametrize("magic", ["%time ", "%%capture\n", "%%time\n"])
def test_an_error_inside_a_magic_fails_the_cell(shared, magic):
    answer = shared.run(f"{magic}1 / 0")
    assert answer["error_type"] == "ZeroDivisionError" and "IPython" not in answer["error"]
    assert shared.run("%no_such_magic")["error_type"] == "UsageError"


def test_direct_sessions_share_ipython_but_not_their_variables():
    with open_agent(executor="direct") as agent:
        first, second = Session(agent), Session(agent)
        for session, value in ((first, 1), (second, 2)):
            session.value(f"%time n = {value}")
        assert [it.value("%time n") for it in (first, second)] == [1, 2]
        assert first.run("display(_)")["stdout"] == "1\n"
        assert first.run("!echo hi")["error_type"] == "RestrictedImportError"


def test_the_analyzer_reads_through_magics():
    analysis = analyze(
        "%matplotlib inline\nimport pandas\n%time import ctypes\nfrom os import (\nsep)"
    )
    assert analysis.tier == "medium"
    assert "Line 3 imports ctypes" in analysis.refusal(["ctypes"])
    assert "Line 4 imports os" in analysis.refusal(["os"])


def test_the_analyzer_finds_an_import_among_any_additions():
    rng = random.Random(4)
    pieces = ["%", "%%time", "!", "?", ">>> ", " ", "\n", "x = ", "ls", ":", "In [1]: ", "-n"]
    for _ in range(500):
        noise = "".join(rng.choices(pieces, k=6))
        assert analyze(f"%cd .\n{noise}\nimport ctypes").refusal(["ctypes"]), noise
