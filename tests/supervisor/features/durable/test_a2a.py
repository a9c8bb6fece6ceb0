"""A question is `input-required` in A2A, and the task's next message answers it."""

import pytest
from a2a.types import CancelTaskRequest, ListTasksRequest, TaskState
from a2a.utils.errors import A2AError

from tests.supervisor.features.protocols.kit import a2a_client, artifacts, request, values
from tests.support.durable import answer, done, output, steps, waiting

ASKS = TaskState.TASK_STATE_INPUT_REQUIRED
on_each_binding = pytest.mark.parametrize(
    ("binding", "version"),
    [("JSONRPC", "1.0"), ("HTTP+JSON", "1.0"), ("GRPC", "1.0"), ("JSONRPC", "0.3")],
)


@on_each_binding
async def test_the_next_message_answers_the_question(sup, binding, version):
    async with a2a_client(sup, "shop", binding, version=version) as client:
        task = await client.send({}, export="refund")
        question, facts = values(task.status.message.parts)
        assert (task.status.state, question) == (ASKS, "Refund 40?")
        assert facts["waiting_for"]["schema"] == {"type": "boolean"}
        with pytest.raises(A2AError, match="boolean"):
            await client.send("perhaps", task_id=task.id)
        ended = await client.send("false", task_id=task.id, context_id=task.context_id)
        assert artifacts(ended) == {"result": [{"paid": False, "version": "1.0.0"}]}
        with pytest.raises(A2AError, match="needs no input"):
            await client.send("true", task_id=task.id)
    assert done(sup, task.id) == ["look-up", "refused"]
    assert steps(sup, task.id)[1]["answered_by"] == "admin"


@on_each_binding
async def test_a_stream_ends_at_a_question_and_keeps_its_items(sup, binding, version):
    async with a2a_client(sup, "shop", binding, version=version, streaming=True) as client:
        sent = request({"ask": True}, export="story")
        first, *events = [event async for event in client.send_message(sent)]
        assert events[-1].status_update.status.state == ASKS
        events = [event async for event in client.send_message(request("7", task_id=first.task.id))]
    chunks = [e.artifact_update.artifact for e in events if e.HasField("artifact_update")]
    assert [item for chunk in chunks for item in values(chunk.parts)] == [0, 1, "7"]
    assert events[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED


async def test_a_caller_cannot_approve_their_own_task(sup):
    async with a2a_client(sup, "shop", token=sup.create_token("buyer", ["shop"])) as client:
        task = await client.send({"by": "approver"}, export="refund")
        with pytest.raises(A2AError, match="approv"):
            await client.send("true", task_id=task.id)
    answer(sup, task.id, True).raise_for_status()
    assert output(sup, task.id)["paid"] is True


async def test_a_caller_is_asked_their_own_question_first(sup):
    async with a2a_client(sup, "shop", token=sup.create_token("juror", ["shop"])) as client:
        task = await client.send({"by": ["approver", "caller"]}, export="jury")
        assert values(task.status.message.parts)[0] == "1?"
        task = await client.send("mine", task_id=task.id)
        assert values(task.status.message.parts)[0] == "0?"
    answer(sup, task.id, "theirs").raise_for_status()
    assert output(sup, task.id) == ["theirs", "mine"]


async def test_a_sleep_is_work_and_only_a_question_needs_input(sup):
    async with a2a_client(sup, "shop", token=sup.create_token("lister", ["shop"])) as client:
        asking = await client.send({}, export="refund")
        sleeping = await client.send({"seconds": 600}, export="nap", wait=False)
        waiting(sup, sleeping.id)
        for state, task in ((ASKS, asking), (TaskState.TASK_STATE_WORKING, sleeping)):
            listed = await client.list_tasks(ListTasksRequest(status=state))
            assert [each.id for each in listed.tasks] == [task.id]
            cancelled = await client.cancel_task(CancelTaskRequest(id=task.id))
            assert cancelled.status.state == TaskState.TASK_STATE_CANCELED
