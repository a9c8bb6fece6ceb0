"""One field declares a key: how it is read, its default and its description."""

from typing import Annotated, Literal

from pydantic import BaseModel

from apkg_tools.manifest import Manifest, record_of
from apkg_tools.manifest.keys import MANIFEST
from apkg_tools.parsing.findings import Findings
from apkg_tools.parsing.scalars import DURATION
from apkg_tools.parsing.shapes import Key
from apkg_tools.parsing.yaml_tree import parse_yaml


def test_a_field_is_read_and_described():
    class Model(BaseModel):
        grace: Annotated[float, Key(DURATION, "How long to wait.")] = 90.0
        derived: Literal["a", "b"] = "a"

    record, findings = record_of(Model), Findings("f")
    assert record.read(parse_yaml("grace: 2m", findings), "", findings) == {"grace": 120.0}
    assert list(record.keys) == ["grace"]
    assert record.schema()["properties"]["grace"]["description"] == "How long to wait. Default 90s."


def test_manifests_share_no_default():
    Manifest(name="a", version="1").settings["changed"] = True
    assert Manifest(name="b", version="1").settings == {}


def test_which_fields_are_derived():
    assert set(Manifest.model_fields) - set(MANIFEST.keys) == {
        "main",
        "project",
        "project_optional",
    }
