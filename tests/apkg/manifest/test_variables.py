"""`.env`, and placeholders that name other variables."""

import io

import pytest
from dotenv import dotenv_values
from hypothesis import given, settings
from hypothesis import strategies as st

from apkg_tools.errors import PackageError
from apkg_tools.manifest.environment import read_dotenv
from apkg_tools.manifest.variables import fill_variables
from apkg_tools.parsing.findings import Findings


def test_a_placeholder_takes_a_secret_then_a_neighbour_then_what_par_sets():
    environment = {
        "URL": "pg://${USER}@${HOST:-localhost}${HOME}",
        "USER": "app",
        "HOST": "db",
        "HOME": "${WORKSPACE_PATH}/home",
        "PATH": "${PATH}:/more",
    }
    defaults = {"WORKSPACE_PATH": "/w", "HOME": "/t", "PATH": "/bin"}
    filled = fill_variables(environment, {"USER": "root"}, defaults=defaults)
    assert (filled["URL"], filled["PATH"]) == ("pg://root@db/w/home", "/bin:/more")


@pytest.mark.parametrize(
    ("environment", "problem"),
    [
        ({"A": "${A}"}, "environment.A: A is not set"),
        ({"A": "${B}", "B": "${A}"}, "environment.B: A is not set"),
        ({f"V{n}": f"${{V{n + 1}}}" for n in range(5000)}, "over 32 deep"),
        ({"V0": "x"} | {f"V{n + 1}": f"${{V{n}}}" * 9 for n in range(30)}, "fills to over"),
    ],
)
def test_variables_that_never_end_are_refused(environment, problem):
    with pytest.raises(PackageError, match=problem):
        fill_variables(environment, {})


_PIECES = ["\nA=", "\nB = ", "\n export C=", "\n", "\n#", " # ", " ", "'", '"', "\\", "A"]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(_PIECES), max_size=12).map("".join))
def test_a_dotenv_file_has_the_values_that_python_dotenv_reads(tmp_path_factory, text):
    folder = tmp_path_factory.getbasetemp() / "dotenv"
    folder.mkdir(exist_ok=True)
    (folder / ".env").write_text(text)
    findings = Findings("agent.yaml")
    ours = read_dotenv(folder, findings)
    if not findings.warnings:
        assert ours == dotenv_values(stream=io.StringIO(text), interpolate=False)
