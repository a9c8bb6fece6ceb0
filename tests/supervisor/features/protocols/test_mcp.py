import asyncio
import json

import pytest
from jsonschema import Draft202012Validator
from mcp import MCPError
from mcp.shared.tool_name_validation import validate_tool_name

from par_supervisor.features.protocols.mcp.tools import qualified_name
from par_wire.schemas import root_of
from tests.supervisor.features.protocols.kit import PNG, mcp_client, new_gate
from tests.support.supervisor import wait_until

in_each_era = pytest.mark.parametrize("mode", ["auto", "legacy"])


async def names(client):
    return {tool.name for tool in (await client.list_tools()).tools}


@in_each_era
async def test_the_official_client_discovers_and_calls_an_example(sup, mode):
    for path, name in (("/mcp", "word-count__count"), ("/agents/word-count/mcp", "count")):
        async with mcp_client(sup, path, mode=mode) as client:
            tool = next(t for t in (await client.list_tools()).tools if t.name == name)
            assert tool.description.startswith("How often")
            assert tool.input_schema["required"] == ["text"]
            assert tool.output_schema["additionalProperties"] == {"type": "integer"}
            result = await client.call_tool(name, {"text": "a b a"})
            assert result.structured_content == {"a": 2, "b": 1}
            assert json.loads(result.content[0].text) == {"a": 2, "b": 1}


@in_each_era
async def test_every_shape_of_input_and_output_fits_its_schema(sup, mode):
    leaf = {"name": "leaf", "weight": 1.0, "children": []}
    node = {"name": "root", "weight": 2.0, "children": [leaf]}
    async with mcp_client(sup, "/agents/kit/mcp", mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        for name, arguments, expected in [
            ("greet", {"name": "Ada"}, {"result": "Hello, Ada!"}),
            ("add", {"a": 2**53, "b": 1}, {"result": 2**53 + 1}),
            ("echo", {"value": None}, {"result": None}),
            ("echo", {"value": {"a": None}}, {"a": None}),
            ("total", {"input": [1, 2]}, {"result": [{**leaf, "name": "sum", "weight": 3}]}),
            ("tree", node, node),
            ("spell", {"word": "ab"}, {"items": ["a", "b"]}),
            ("whoami", {}, {"result": "admin"}),
        ]:
            Draft202012Validator(tools[name].input_schema).validate(arguments)
            result = await client.call_tool(name, arguments)
            assert result.structured_content == expected
            Draft202012Validator(tools[name].output_schema).validate(expected)
        assert (await client.call_tool("greet", {"name": "Bo"})).content[0].text == "Hello, Bo!"


async def test_images_come_back_as_images_and_leave_the_text(sup):
    async with mcp_client(sup) as client:
        result = await client.call_tool("kit__draw")
    text, image = result.content
    assert (image.type, image.mime_type, image.data) == ("image", "image/png", PNG)
    assert [shown["base64"] for shown in json.loads(text.text)["images"]] == ["(image 1)", "?"]
    assert result.structured_content["again"]["base64"] == PNG


@in_each_era
async def test_a_handlers_error_is_a_tool_error(sup, mode):
    async with mcp_client(sup, mode=mode) as client:
        for name, arguments, words in [
            ("fail", {}, 'sold_out: None are left.\n{"left": 0}'),
            ("fail", {"crash": True}, "ValueError: broken"),
            ("add", {"a": 1}, "b: Field required"),
            ("bulky", {"size": 500_000, "count": 10**9}, "too_large"),
        ]:
            result = await client.call_tool(f"kit__{name}", arguments)
            assert result.is_error
            assert words in result.content[0].text


@in_each_era
async def test_items_are_progress_and_leaving_cancels_the_handler(sup, mode):
    gate, progress = new_gate(), asyncio.Queue()

    async def note(number, total, message):
        progress.put_nowait((number, message))

    async with mcp_client(sup, mode=mode) as client:
        call = asyncio.create_task(
            client.call_tool("kit__gated", {"gate": gate}, progress_callback=note)
        )
        assert await asyncio.wait_for(progress.get(), 30) == (1, '"before"')
        call.cancel()
        await asyncio.wait([call])
    wait_until((sup.workspace("kit") / f"{gate}.cancelled").exists)
    assert "Traceback" not in sup.output()


async def test_callers_see_and_call_only_what_they_may(sup):
    scoped = sup.create_token(new_gate(), ["word-count"])
    for token, agents in ((scoped, {"public", "word-count"}), (None, {"public"})):
        async with mcp_client(sup, token=token) as client:
            assert {name.partition("__")[0] for name in await names(client)} == agents
            assert not (await client.call_tool("public__add", {"a": 1, "b": 1})).is_error
            for name in ("kit__whoami", "public__secret", "nobody__x", "public", ""):
                with pytest.raises(MCPError, match="There is no tool"):
                    await client.call_tool(name)
    async with mcp_client(sup, "/agents/kit/mcp") as client:
        assert "secret" not in await names(client)
        with pytest.raises(MCPError, match="There is no tool"):
            await client.call_tool("secret")
    for token, status in (("", 401), (scoped, 403)):
        headers = {"authorization": f"Bearer {token}".strip()}
        assert sup.http.post("/agents/kit/mcp", headers=headers).status_code == status
    sup.configure("public", {"anonymous": "false"})
    try:
        assert sup.http.post("/mcp", headers={"authorization": "Bearer"}).status_code == 401
    finally:
        sup.configure("public", {"anonymous": "true"})


def test_the_longest_names_stay_legal_and_apart():
    shortened = {qualified_name("a" * 63, "b" * 63 + last) for last in "xy"}
    assert len(shortened) == 2
    assert all(validate_tool_name(name).is_valid for name in shortened)
    assert all(name.startswith("a" * 63 + "__") for name in shortened)


@pytest.mark.parametrize(
    "odd", [None, [], {"properties": []}, {"properties": {"a": 1}}, {"required": [1]}]
)
def test_a_schema_that_would_break_the_listing_counts_as_none(odd):
    assert root_of(odd) == {}
