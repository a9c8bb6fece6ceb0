"""The probe, run as python-exec runs it: in a process of its own, in the code's folder."""

import json
import subprocess
import sys
from pathlib import Path

from par_builder import probe

MODULE = """\
def double(number):
    return number * 2

def test_of_the_module():
    raise AssertionError("This is not one of the given tests.")

def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return {}[name]
"""


def test_only_the_given_tests_run_whatever_names_they_define(tmp_path):
    (tmp_path / "code_under_test.py").write_text(MODULE)
    call = "Probe().run('code_under_test', 'double', [], 'x = double(1); assert x == 2')"
    program = f"{Path(probe.__file__).read_text()}\nimport json\nprint(json.dumps({call}))"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    assert json.loads(printed) == {"results": [], "failure": None}
