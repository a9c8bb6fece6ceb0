import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement

from apkg_tools.parsing.requirements import check_requirement


def test_a_file_as_tools_and_people_write_it(load):
    text = (
        "# pinned\n\nRegex >= 2024.1  # twice\n"
        "a[x,y]==1.0 \\\n    --hash=sha256:00 \\\n    --hash sha256:11\n"
        'b ; python_version < "3.12"\n'
        "c @ https://example.invalid/c.whl#sha256=00\n"
        "-r more/base.txt\n"
    )
    files = {
        "requirements.txt": text.replace("\n", "\r\n").encode("utf-16"),
        "more/base.txt": "d\n--requirement=../requirements.txt\n-rlast.txt",
        "more/last.txt": "e",
    }
    loaded = load("dependencies: [regex>=2024.1]", files)
    assert loaded.manifest.dependencies == [
        "regex>=2024.1",
        "a[x,y]==1.0",
        'b ; python_version < "3.12"',
        "c @ https://example.invalid/c.whl#sha256=00",
        "d",
        "e",
    ]
    assert loaded.manifest.project and not loaded.warnings  # A deploy checks the hashes.


@pytest.mark.parametrize(
    "line",
    [
        "-i https://u:hunter2@example.invalid",
        "--extra-index-url=x",
        "-f .",
        "-e .",
        ".",
        "-c c.txt",
    ],
)
def test_options_are_dropped_with_a_warning(load, line):
    loaded = load(files={"requirements.txt": f"a\n{line}\n"})
    (warning,) = loaded.warnings
    assert loaded.manifest.dependencies == ["a"]
    assert warning.startswith("requirements.txt:2: ") and "hunter2" not in warning


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        *[(path, "local path") for path in ("./lib", "/srv/lib", "libs/a", "C:\\a", "a-1.whl")],
        *[(f"a @ {url}", "local path") for url in ("file:///a", "git+file:///a", "../a", "FILE:a")],
        ("file:///a", "local path"),
        ("git+https://example.invalid/a", "Write NAME @ URL"),
        ("a @ https://example.invalid/${TOKEN}", "variables are not filled"),
        ("a --index-url x", "not a requirement"),
        ("a=1", "not a requirement"),
        ("-r ../outside.txt", "not a file in the package"),
        ("-r missing.txt", "not a file in the package"),
    ],
)
def test_what_must_not_reach_the_installer_is_an_error(refusal, tmp_path, line, cause):
    (tmp_path / "outside.txt").write_text("a")
    message = refusal(files={"requirements.txt": f"a\n{line}\n"})
    assert message.startswith("requirements.txt:2: ") and cause in message


def test_the_manifest_s_list_is_checked_alike(refusal):
    message = refusal('dependencies: ["--pre", "a @ file:///a", "a\\n--pre"]')
    assert message.count("agent.yaml:4: dependencies[") == 3


def test_too_many_requirements(refusal):
    assert "more than 2000" in refusal(files={"requirements.txt": "a\n" * 100_000})


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.lists(
        st.sampled_from(["a", "-e", "file:///x", "https://h/x", ">=1", *"@;[]./, \n"]),
        max_size=5,
    )
)
def test_whatever_passes_is_one_line_naming_a_download(pieces):
    try:
        text = check_requirement("".join(pieces))
    except ValueError:
        return
    assert "\n" not in text and text[0].isalnum()
    assert (Requirement(text).url or "https://").startswith("https://")
