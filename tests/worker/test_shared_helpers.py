from typing import Annotated

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, BeforeValidator

from par_worker import AgentError
from par_worker.files import Binary, decode_file, decode_files, encode_file, language_of
from par_worker.settings import parse_settings, split_commas


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a/../../b": ""}, "leaves the folder"),
        ({"/a": ""}, "leaves the folder"),
        ({"a/": ""}, "names no file"),
        ({"a\0": ""}, "character"),
        ({"\ud800": ""}, "character"),
        ({"é" * 128: ""}, "too long"),
        ({"a/b": "", "./a//b": ""}, "same file"),
        ({"a/b": "", "a/b/c/d": ""}, "'a/b' is both a file and a folder"),
        ({"a": Binary(base64="é")}, "'a' is not valid base64"),
    ],
)
def test_files_that_no_folder_could_hold_are_refused(files, cause):
    with pytest.raises(ValueError, match=cause):
        decode_files(files)


def test_text_is_text_however_it_was_sent():
    files = {"./a": "x", "b": Binary(base64="eA\n=="), "c": Binary(base64="AAE=")}
    assert decode_files(files) == {"a": "x", "b": "x", "c": b"\0\1"}


@settings(derandomize=True, database=None, max_examples=50, deadline=None)
@given(st.binary() | st.text().map(str.encode))
def test_any_bytes_survive_the_trip(data):
    assert decode_file("a", encode_file(data)) == data


def test_languages():
    names = ["a.pyi", "a.b/Makefile", "a.tsx", "a.go"]
    assert list(map(language_of, names)) == ["python", "text", "typescript", "go"]


def test_settings_take_typed_lists_and_name_what_is_wrong():
    class Options(BaseModel):
        sizes: Annotated[list[int], BeforeValidator(split_commas)]

    assert parse_settings(Options, {"sizes": "1, 2,"}).sizes == [1, 2]
    with pytest.raises(AgentError, match=r"settings\.sizes\.1: .* are sizes\.") as caught:
        parse_settings(Options, {"sizes": "1,x"})
    assert (caught.value.code, caught.value.status) == ("invalid_settings", 500)
