"""Sends one message to a remote A2A agent, and follows the task to its end."""

import asyncio
import contextlib
import json
import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import cast

from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    Message,
    Part,
    Role,
    SendMessageRequest,
    StreamResponse,
)
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError

from par_wire.a2a_parts import DEPTH, EXPORT, to_part
from par_wire.errors import AgentError
from par_worker._calls.remote.answer import Answer, item_of
from par_worker._calls.remote.connection import Connection
from par_worker.context import OutgoingCall

_FIRST_POLL, _LONGEST_POLL = 0.05, 2.0
_CANCEL_SECONDS = 5.0


class RemoteAgent:
    def __init__(self, url: str, token: str, largest_reply: int) -> None:
        self._connection = Connection(url, token, largest_reply)
        self._cancels: set[asyncio.Task[None]] = set()

    async def call(self, call: OutgoingCall) -> str:
        answer = Answer()
        async for _ in self._parts(call, answer):
            pass
        return json.dumps(answer.result())

    async def stream(self, call: OutgoingCall) -> AsyncGenerator[str, None]:
        async with aclosing(self._parts(call, Answer())) as parts:
            async for part in parts:
                yield json.dumps(item_of(part))

    async def close(self) -> None:
        await asyncio.gather(*self._cancels)
        await self._connection.close()

    async def _parts(self, call: OutgoingCall, answer: Answer) -> AsyncGenerator[Part, None]:
        request, now = _request(call), asyncio.get_running_loop().time()
        deadline = None if call.timeout is None else now + call.timeout
        try:
            async with aclosing(self._events(request, answer)) as events:
                while answer.under_way:
                    for part in answer.add(await _next_event(events, deadline)):
                        yield part
            answer.raise_failure()
        finally:
            if answer.needs_cancel:
                cancel = asyncio.create_task(self._cancel(answer.task_id))
                self._cancels.add(cancel)
                cancel.add_done_callback(self._cancels.discard)

    async def _events(
        self, request: SendMessageRequest, answer: Answer
    ) -> AsyncGenerator[StreamResponse, None]:
        client = await self._connection.client()
        sent = cast("AsyncGenerator[StreamResponse, None]", client.send_message(request))
        async with aclosing(sent) as events:
            async for event in events:
                yield event
        if not answer.task_id:
            message = "It sent neither a task nor a message. Check that it is an A2A agent."
            raise AgentError("remote_failed", message, 502)
        pause = _FIRST_POLL
        while True:
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_POLL)
            yield StreamResponse(task=await client.get_task(GetTaskRequest(id=answer.task_id)))

    async def _cancel(self, task_id: str) -> None:
        """Cancel a task that its caller has left. A failure is ignored, as nobody awaits this."""
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_CANCEL_SECONDS):
                client = await self._connection.client()
                await client.cancel_task(CancelTaskRequest(id=task_id))


def _request(call: OutgoingCall) -> SendMessageRequest:
    message = Message(
        message_id=str(uuid.uuid4()),
        role=Role.ROLE_USER,
        parts=[to_part(json.loads(call.body))],
        metadata={DEPTH: call.ctx.depth + 1} | ({EXPORT: call.export} if call.export else {}),
    )
    # `return_immediately` makes an agent that doesn't stream give its task id, needed to cancel.
    return SendMessageRequest(message=message, configuration={"return_immediately": True})


async def _next_event(
    events: AsyncGenerator[StreamResponse, None], deadline: float | None
) -> StreamResponse:
    try:
        async with asyncio.timeout_at(deadline):
            return await anext(events)
    except AgentError:
        raise
    except TimeoutError:
        message = "It did not answer by the call's deadline. Raise the call's `timeout`."
        raise AgentError("timeout", message, 504) from None
    except (InvalidParamsError, ContentTypeNotSupportedError) as error:
        raise AgentError("invalid_input", error.message[:2000], 422) from None
    except Exception as error:  # The SDK lets parsers' errors through, of many kinds.
        raise AgentError("remote_failed", f"{type(error).__name__}: {error}"[:2000], 502) from None
