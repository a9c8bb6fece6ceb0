"""A text file reads the same however it was saved, even when it is very short."""

import pytest
import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from apkg_tools.errors import PackageError
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.text_files import read_text

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def read(folder, data):
    (folder / "file").write_bytes(data)
    findings = Findings("file")
    return read_text(folder / "file", findings), findings.warnings


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@seeded
@given(rest=st.text(st.characters(codec="utf-8", exclude_characters="\0\r\x1a"), max_size=12))
@example(rest="")
@example(rest=" €5")
def test_unicode_reads_back(tmp_path, encoding, mark, rest):
    assert read(tmp_path, f"{mark}#{rest}".encode(encoding)) == (f"#{rest}", [])


@seeded
@given(rest=st.text(st.characters(codec="cp1252", min_codepoint=32), max_size=12))
def test_windows_1252_reads_back_with_a_warning(tmp_path, rest):
    text, [warning] = read(tmp_path, f"a\r\né {rest}\x1a".encode("cp1252"))
    assert text == f"a\né {rest}"
    assert warning.startswith("file:2: not UTF-8")


@pytest.mark.parametrize(
    "comment", ["これはコメント。".encode("shift_jis"), b"\x81\x8d\x8f\x90\x9d"]
)
def test_a_comment_in_another_encoding_does_not_keep_a_file_from_opening(tmp_path, comment):
    text, [warning] = read(tmp_path, b"name: a\n# " + comment + b"\nversion: 1\n")
    assert yaml.safe_load(text) == {"name": "a", "version": 1}
    assert warning.startswith("file:2: not UTF-8")


def test_an_empty_file_is_empty_text(tmp_path):
    assert read(tmp_path, b"") == ("", [])


@seeded
@given(data=st.binary(max_size=40))
def test_any_bytes_are_read_or_refused_as_not_text(tmp_path, data):
    try:
        assert "\0" not in read(tmp_path, data)[0]
    except PackageError as error:
        assert "this is not text" in str(error)
