"""Annotations, aliases and binary data mean in an export what they mean in plain Python."""

import jsonschema
import pytest

from par_worker import CallError
from par_worker._exports.loading import LoadError
from par_worker.testing import TestAgent
from tests.support.supervisor import write_agent

HANDLERS = r"""
    from __future__ import annotations
    import dataclasses, datetime
    from typing import TYPE_CHECKING, Annotated, NotRequired, Optional, TypedDict
    from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, RootModel

    if TYPE_CHECKING:
        import par_worker
        from collections.abc import Sequence
        from par_worker import Context, Context as Ctx
        from only_stubs import Client

    PNG = b"\x89PNG"

    class ByName(BaseModel):
        model_config = ConfigDict(serialize_by_alias=False)
        key: str = Field(alias="_key")

    class ByAlias(BaseModel):
        model_config = ConfigDict(serialize_by_alias=True)
        key: str = Field(alias="_key")

    class Unset(BaseModel):
        key: str = Field(alias="_key")

    class Both(BaseModel):
        a: ByName
        b: ByAlias

    class OnlyNames(BaseModel):
        model_config = ConfigDict(validate_by_alias=False, validate_by_name=True)
        key: str = Field(alias="_key")

    def by_name() -> ByName: return ByName(_key="a")
    def by_name_untyped(): return {"all": [None, ByName(_key="a")]}
    def by_name_in_a_long_list() -> list: return [0] * 99 + [ByName(_key="a")]
    def unset() -> Unset: return Unset(_key="a")
    def both() -> Both: return Both(a=ByName(_key="a"), b=ByAlias(_key="b"))
    def only_names(given: OnlyNames): return given.key
    def aliased(user_id: Annotated[int, Field(alias="userId")], n: int = Field(1, alias="N")):
        return [user_id, n]

    class Picture(BaseModel, frozen=True):
        png: bytes
        made: datetime.date = datetime.date(2026, 1, 2)
        own: Base64Bytes

    class Hex(BaseModel):
        model_config = ConfigDict(ser_json_bytes="hex")
        data: bytes

    @dataclasses.dataclass(frozen=True)
    class Frame:
        png: bytes

    def binary(): return {"png": PNG, "text": b"hi", "more": (bytearray(PNG), Frame(PNG))}
    def sizes(one: bytes, many: list[bytes] | None = None, named: dict[str, bytes] = {}):
        return [len(each) for each in (one, *(many or ()), *named.values())]
    def bare() -> bytes: return PNG
    def zeros(): return [b"\0\1", "\0"]
    def picture() -> Picture: return Picture(png=PNG, own="iVBORw==")
    def own_form(): return [Hex(data=PNG), RootModel[bytes](PNG)]

    class Tag(TypedDict, total=False):
        label: str
        within: Tag

    class Order(TypedDict):
        count: int
        tags: NotRequired[list[Tag]]

    def order(given: Order): return given
    def orders(first: Order, rest: list[Order] | None = None): return [first, rest]
    def skipped(numbers: Sequence[int], ctx: Context, a: Optional[Ctx], b: par_worker.Context):
        return [sum(numbers), ctx.agent.name, a is b is ctx]
    def unknown_result() -> Client: return 1
    def unknown_input(client: Client): pass
"""
PNG = {"base64": "iVBORw=="}
RESULTS = [
    ("by_name", {}, {"key": "a"}),
    ("by_name_untyped", {}, {"all": [None, {"key": "a"}]}),
    ("by_name_in_a_long_list", {}, [0] * 99 + [{"key": "a"}]),
    ("unset", {}, {"_key": "a"}),
    ("both", {}, {"a": {"key": "a"}, "b": {"_key": "b"}}),
    ("only_names", {"key": "a"}, "a"),
    ("aliased", {"userId": 7, "N": 2}, [7, 2]),
    ("binary", {}, {"png": PNG, "text": "hi", "more": [PNG, {"png": PNG}]}),
    ("bare", {}, PNG),
    ("sizes", {"one": PNG, "many": ["é", PNG], "named": {"base64": PNG}}, [4, 2, 4, 4]),
    ("zeros", {}, [{"base64": "AAE="}, "\0"]),
    ("picture", {}, {"png": PNG, "made": "2026-01-02", "own": "iVBORw=="}),
    ("own_form", {}, [{"data": "89504e47"}, PNG]),
    ("order", {"count": 1, "tags": [{"within": {}}]}, {"count": 1, "tags": [{"within": {}}]}),
    ("orders", {"first": {"count": 1}}, [{"count": 1}, None]),
    ("skipped", {"numbers": [1, 2]}, [3, "types", True]),
    ("unknown_result", {}, 1),
]


def agent_of(folder, names):
    exports = ", ".join(f"{{name: {name}, handler: 'main:{name}'}}" for name in names)
    manifest = f"name: types\nversion: 1.0.0\nexports: [{exports}]\n"
    return TestAgent(write_agent(folder, manifest, HANDLERS))


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with agent_of(tmp_path_factory.mktemp("types"), [name for name, *_ in RESULTS]) as opened:
        yield opened


@pytest.mark.parametrize(("export", "given", "result"), RESULTS, ids=[row[0] for row in RESULTS])
def test_the_result_is_right_and_both_sides_fit_their_schemas(agent, export, given, result):
    assert agent.sync.call(export, given) == result
    about = agent._agent.exports[export].describe()
    jsonschema.validate(given, about["input_schema"])
    jsonschema.validate(result, about["output_schema"])


def test_a_parameter_with_an_alias_still_answers_to_its_name(agent):
    assert agent.sync.call("aliased", {"user_id": 7}) == [7, 1]


@pytest.mark.parametrize("given", [{"base64": "?"}, {"base64": 1}, {**PNG, "more": 1}, 7])
def test_what_is_neither_text_nor_base64_is_refused_as_bytes(agent, given):
    with pytest.raises(CallError, match=r"Invalid input\. one"):
        agent.sync.call("sizes", {"one": given})


def test_a_typed_dict_is_checked_at_every_depth(agent):
    with pytest.raises(CallError, match=r"count: Field required; tags\.0\.within\.label"):
        agent.sync.call("order", {"tags": [{"within": {"label": 1}}]})


async def test_an_input_type_that_cannot_be_imported_is_named(tmp_path):
    with pytest.raises(LoadError, match=r"the type Client .* No module named 'only_stubs'"):
        async with agent_of(tmp_path, ["unknown_input"]):
            pass
