import asyncio
import json
from contextlib import aclosing

import pytest
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    Part,
    SubscribeToTaskRequest,
    TaskPushNotificationConfig,
    TaskState,
)
from a2a.utils import errors

from tests.supervisor.features.protocols.kit import a2a_client, artifacts, new_gate, request, values
from tests.support.supervisor import wait_until

BINDINGS = ["JSONRPC", "HTTP+JSON", "GRPC"]
on_each_binding = pytest.mark.parametrize("binding", BINDINGS)
on_each_version = pytest.mark.parametrize(
    ("binding", "version"), [*((b, "1.0") for b in BINDINGS), *((b, "0.3") for b in BINDINGS[:2])]
)


async def ended(client, task_id):
    async with asyncio.timeout(30):
        while True:
            task = await client.get_task(GetTaskRequest(id=task_id))
            if task.status.state > TaskState.TASK_STATE_WORKING:
                return task
            await asyncio.sleep(0.02)


@on_each_version
async def test_the_official_client_discovers_and_calls_an_example(sup, binding, version):
    async with a2a_client(sup, "word-count", binding, version=version) as client:
        task = await client.send("to be or not to be")
        assert task.status.state == TaskState.TASK_STATE_COMPLETED
        assert artifacts(task) == {"result": [{"to": 2, "be": 2, "or": 1, "not": 1}]}
        again = await client.get_task(GetTaskRequest(id=task.id))
        assert artifacts(again) == artifacts(task)
    run = sup.http.get(f"/v1/runs/{task.id}").json()
    assert (run["source"], run["export"], run["state"]) == ("a2a", "count", "succeeded")


@on_each_version
async def test_a_generator_streams(sup, binding, version):
    async with a2a_client(sup, "kit", binding, version=version, streaming=True) as client:
        first, *events = [e async for e in client.send_message(request("abb", export="spell"))]
        chunks = [e.artifact_update for e in events if e.HasField("artifact_update")]
        assert [(values(c.artifact.parts), c.append) for c in chunks] == [
            (["a"], False),
            (["b"], True),
            (["b"], True),
        ]
        assert events[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED
        task = await client.get_task(GetTaskRequest(id=first.task.id))
        assert artifacts(task) == {"items": ["a", "b", "b"]}


@on_each_version
async def test_an_integer_in_a_data_part_reaches_the_handler_as_an_int(sup, binding, version):
    async with a2a_client(sup, "kit", binding, version=version) as client:
        task = await client.send({"n": 3, "r": [2.5, {"m": -7}, True, None]}, export="kinds")
    assert artifacts(task)["result"] == [{"repr": "{'n': 3, 'r': [2.5, {'m': -7}, True, None]}"}]


@on_each_version
@pytest.mark.parametrize("streaming", [False, True])
async def test_a_large_data_part_goes_there_and_back(sup, binding, version, streaming):
    rows = [{"n": n, "text": 'é\u2028"\\1', "more": [0.5, None, {}, []]} for n in range(200)]
    async with a2a_client(sup, "kit", binding, version=version, streaming=streaming) as client:
        sent = request({"value": {"rows": rows}}, export="echo")
        first, *events = [event async for event in client.send_message(sent)]
        task = await client.get_task(GetTaskRequest(id=first.task.id))
    arrived = [*first.task.artifacts, *(event.artifact_update.artifact for event in events)]
    assert [value for each in arrived for value in values(each.parts)] == [{"rows": rows}]
    assert artifacts(task) == {"result": [{"rows": rows}]}


@pytest.mark.parametrize(
    ("binding", "version"), [*((b, "1.0") for b in BINDINGS), ("JSONRPC", "0.3")]
)
async def test_a_data_part_may_be_a_list(sup, binding, version):
    async with a2a_client(sup, "kit", binding, version=version) as client:
        task = await client.send([1, 2, 3], export="total")
    assert artifacts(task) == {"result": [[{"name": "sum", "weight": 6, "children": []}]]}


@on_each_binding
async def test_what_a_data_part_cannot_hold_travels_as_json_text(sup, binding):
    value = {"big": 2**53 + 1, "deep": json.loads("[" * 60 + "]" * 60)}
    part = Part(text=json.dumps({"value": value}), media_type="application/json")
    async with a2a_client(sup, "kit", binding) as client:
        (result,) = (await client.send(part, export="echo")).artifacts[0].parts
    assert (result.media_type, json.loads(result.text)) == ("application/json", value)


async def test_choosing_the_export_and_filling_its_input(sup):
    async with a2a_client(sup) as client:
        assert artifacts(await client.send("Ada")) == {"result": ["Hello, Ada!"]}
        assert artifacts(await client.send("Ada", {"mark": "?"})) == {"result": ["Hello, Ada?"]}
        beside = request({"a": 1, "b": 2})
        beside.metadata["export"] = "add"
        (reply,) = [event async for event in client.send_message(beside)]
        assert artifacts(reply.task) == {"result": [3]}
        assert artifacts(await client.send("", export="spell")) == {}


@on_each_binding
async def test_a_message_that_cannot_be_served_says_why(sup, binding):
    invalid, unsupported = errors.InvalidParamsError, errors.ContentTypeNotSupportedError
    async with a2a_client(sup, "kit", binding) as client:
        done = await client.send("Ada")
        for parts, options, error, words in [
            (["1 2"], {"export": "add"}, invalid, "fields: a, b"),
            ([{}], {"export": "nope"}, invalid, "Its exports are: greet"),
            ([{}], {"export": "secret"}, invalid, "Only other agents"),
            ([{}], {"export": 7}, invalid, "as a string"),
            ([{}, {}], {}, invalid, "one data part"),
            ([], {}, invalid, "(?i)validation"),
            ([Part(text="{", media_type="application/json")], {}, invalid, "can't be read"),
            (["Ada"], {"context_id": "c" * 300}, invalid, "at most 256"),
            ([Part(url=f"{sup.url}/healthz")], {}, unsupported, "text and data"),
            ([Part(raw=b"x")], {}, unsupported, "text and data"),
            (["Ada"], {"task_id": done.id}, errors.UnsupportedOperationError, "needs no input"),
            (["Ada"], {"task_id": "nope"}, errors.TaskNotFoundError, "not found"),
        ]:
            with pytest.raises(error, match=words):
                await client.send(*parts, **options)
        push = TaskPushNotificationConfig(task_id=done.id, url=f"{sup.url}/healthz")
        with pytest.raises(errors.PushNotificationNotSupportedError):
            await client.create_task_push_notification_config(push)
        pushing = request("Ada")
        pushing.configuration.task_push_notification_config.CopyFrom(push)
        with pytest.raises(errors.PushNotificationNotSupportedError):
            await anext(client.send_message(pushing))
    assert "Traceback" not in sup.output()


async def test_a_handlers_error_fails_the_task(sup):
    async with a2a_client(sup) as client:
        task = await client.send({}, export="fail")
        invalid = await client.send({"a": "x"}, export="add")
    assert task.status.state == invalid.status.state == TaskState.TASK_STATE_FAILED
    error = {"code": "sold_out", "message": "None are left.", "status": 409, "details": {"left": 0}}
    assert values(task.status.message.parts) == ["None are left.", {"error": error}]
    assert "b: Field required" in invalid.status.message.parts[0].text


async def test_a_runs_events_are_status_updates(sup):
    async with a2a_client(sup, streaming=True) as client:
        events = [event async for event in client.send_message(request({}, export="whoami"))]
    told = [value for e in events for value in values(e.status_update.status.message.parts)]
    assert told == [{"type": "looking"}]


async def test_a_whole_task_holds_only_so_much_as_data(sup):
    async with a2a_client(sup) as client:
        task = await client.send({"size": 300_000, "count": 2, "in_list": True}, export="bulky")
    first, second = artifacts(task)["items"]
    assert first == json.loads(second) == ["x" * 300_000]


async def test_a_last_item_too_large_for_an_event_comes_whole_as_the_result(sup):
    async with a2a_client(sup) as client:
        task = await client.send({"size": 1_200_000, "count": 1}, export="bulky")
    assert artifacts(task)["items"][0]["truncated"] is True
    assert artifacts(task)["result"] == ["x" * 1_200_000]


@on_each_binding
async def test_a_task_ends_though_its_client_left_in_mid_stream(sup, binding):
    gate = new_gate()
    async with (
        a2a_client(sup, "kit", binding, streaming=True) as client,
        aclosing(client.send_message(request(gate, export="gated"))) as events,
    ):
        async for event in events:
            if task_id := event.artifact_update.task_id:
                break
    async with a2a_client(sup, "kit", binding) as client:
        waiting = await client.get_task(GetTaskRequest(id=task_id))
        assert waiting.status.state == TaskState.TASK_STATE_WORKING
        (sup.workspace("kit") / gate).touch()
        task = await ended(client, task_id)
    assert task.status.state == TaskState.TASK_STATE_COMPLETED
    assert artifacts(task) == {"items": ["before", "after"]}


@on_each_version
async def test_subscribing_and_cancelling(sup, binding, version):
    gate = new_gate()
    async with a2a_client(sup) as sender:
        task = await sender.send(gate, export="gated", wait=False)
    async with a2a_client(sup, "kit", binding, version=version, streaming=True) as client:
        async for event in client.subscribe(SubscribeToTaskRequest(id=task.id)):
            if event.HasField("artifact_update"):
                cancelled = await client.cancel_task(CancelTaskRequest(id=task.id))
        assert cancelled.status.state == TaskState.TASK_STATE_CANCELED
        assert event.status_update.status.state == TaskState.TASK_STATE_CANCELED
    async with a2a_client(sup, "kit", binding, streaming=True) as client:
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(CancelTaskRequest(id=task.id))
        with pytest.raises(errors.UnsupportedOperationError):
            await anext(client.subscribe(SubscribeToTaskRequest(id=task.id)))
    wait_until((sup.workspace("kit") / f"{gate}.cancelled").exists)


@on_each_binding
async def test_listing_pages_and_filters(sup, binding):
    async with a2a_client(sup, "kit", binding, token=sup.create_token(new_gate())) as client:

        async def listed(**wanted):
            return [task.id for task in (await client.list_tasks(ListTasksRequest(**wanted))).tasks]

        first = await client.send("one")
        second = await client.send("two", context_id=first.context_id)
        failed = await client.send({}, export="fail")
        page = await client.list_tasks(ListTasksRequest(page_size=2, include_artifacts=True))
        assert ([task.id for task in page.tasks], page.total_size) == ([failed.id, second.id], 3)
        assert artifacts(page.tasks[1]) == {"result": ["Hello, two!"]}
        assert await listed(page_token=page.next_page_token) == [first.id]
        assert await listed(context_id=first.context_id) == [second.id, first.id]
        assert await listed(status=TaskState.TASK_STATE_FAILED) == [failed.id]
        assert await listed(status=TaskState.TASK_STATE_INPUT_REQUIRED) == []
        since = second.status.timestamp
        assert await listed(status_timestamp_after=since) == [failed.id, second.id]
        for wrong in ({"page_token": "x"}, {"page_size": 0}, {"page_size": 101}):
            with pytest.raises(errors.InvalidParamsError):
                await listed(**wrong)


async def test_a_page_with_artifacts_ends_early_rather_than_grow_without_bound(sup):
    async with a2a_client(sup, token=sup.create_token(new_gate())) as client:
        sent = [await client.send({"size": 800_000, "count": 2}, export="bulky") for _ in range(3)]
        page = await client.list_tasks(ListTasksRequest(include_artifacts=True))
        rest = await client.list_tasks(ListTasksRequest(page_token=page.next_page_token))
    assert [task.id for task in page.tasks] == [sent[2].id, sent[1].id]
    assert [task.id for task in rest.tasks] == [sent[0].id]
