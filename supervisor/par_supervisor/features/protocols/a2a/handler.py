"""A2A's operations, on runs. One handler serves every agent and every transport."""

import uuid
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.request_handlers import RequestHandler, validate_request_params
from a2a.types import (
    CancelTaskRequest,
    GetTaskRequest,
    ListTasksRequest,
    ListTasksResponse,
    Message,
    SendMessageRequest,
    SubscribeToTaskRequest,
    Task,
)
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE
from a2a.utils.errors import (
    InvalidParamsError,
    PushNotificationNotSupportedError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import validate_history_length, validate_page_size

from par_supervisor.auth.policy import Policy
from par_supervisor.features.protocols.a2a import messages, tasks
from par_supervisor.features.protocols.a2a.context import A2ARequest, handling
from par_supervisor.features.runs.model import Halt, Run, RunFilter, Submission
from par_supervisor.features.runs.service import Runs

_LONGEST_CONTEXT_ID = 256
_LONGEST_PAGE_TOKEN = 18
_FULL_PAGE = 2 * 2**20
_TIMESTAMP_ROUNDING = 1e-6
_NO_PUSH = "PAR sends no notifications. Subscribe to the task."


class RunsHandler(RequestHandler):
    def __init__(self, runs: Runs, policy: Policy) -> None:
        self._runs = runs
        self._policy = policy

    async def on_message_send(self, params: SendMessageRequest, context: ServerCallContext) -> Task:
        with handling(context, params.tenant) as request:
            run = await self._submit(params, request)
            if not params.configuration.return_immediately:
                await self._runs.until_ended(run.id, Halt.QUESTION)
                run = self._runs.get(run.id)
            return await tasks.whole_task(self._runs, run, request)

    async def on_message_send_stream(
        self, params: SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[tasks.Update]:
        with handling(context, params.tenant) as request:
            run = await self._submit(params, request)
            async with aclosing(tasks.updates(self._runs, run, request)) as events:
                async for event in events:
                    yield event

    @validate_request_params
    async def on_subscribe_to_task(
        self, params: SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[tasks.Update]:
        with handling(context, params.tenant) as request:
            run = self._own_run(params.id, request)
            if run.state.ended:
                raise UnsupportedOperationError("This task has ended. Get it instead.")
            async with aclosing(tasks.updates(self._runs, run, request)) as events:
                async for event in events:
                    yield event

    @validate_request_params
    async def on_get_task(self, params: GetTaskRequest, context: ServerCallContext) -> Task:
        with handling(context, params.tenant) as request:
            validate_history_length(params)
            return await tasks.whole_task(self._runs, self._own_run(params.id, request), request)

    async def on_cancel_task(self, params: CancelTaskRequest, context: ServerCallContext) -> Task:
        with handling(context, params.tenant) as request:
            validate_proto_required_fields(CancelTaskRequest(id=params.id))  # Not its metadata.
            if self._own_run(params.id, request).state.ended:
                raise TaskNotCancelableError("This task has already ended.")
            run = await self._runs.cancel(params.id, request.principal)
            return await tasks.whole_task(self._runs, run, request)

    async def on_list_tasks(
        self, params: ListTasksRequest, context: ServerCallContext
    ) -> ListTasksResponse:
        with handling(context, params.tenant) as request:
            size = (
                params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
            )
            validate_page_size(size)
            validate_history_length(params)
            wanted, reply = self._filter(params, request), ListTasksResponse(page_size=size)
            if params.status and not wanted.states:
                return reply
            before, carried = _position(params.page_token), 0
            page = self._runs.queries.page(wanted, size, before)
            for run in page.runs:
                if carried + request.stand_ins.size > _FULL_PAGE:  # Read it again for its cursor.
                    page = self._runs.queries.page(wanted, len(reply.tasks), before)
                    break
                if params.include_artifacts:
                    reply.tasks.append(await tasks.whole_task(self._runs, run, request))
                else:
                    reply.tasks.append(tasks.bare_task(run))
                carried += reply.tasks[-1].ByteSize()
            reply.next_page_token = "" if page.next is None else str(page.next)
            reply.total_size = self._runs.queries.count(wanted)
            return reply

    async def on_get_extended_agent_card(self, params: Any, context: Any) -> NoReturn:
        raise UnsupportedOperationError("There is no extended card. The public one is whole.")

    async def _refuse_push(self, params: Any, context: Any) -> NoReturn:
        raise PushNotificationNotSupportedError(_NO_PUSH)

    on_create_task_push_notification_config = _refuse_push
    on_get_task_push_notification_config = _refuse_push
    on_list_task_push_notification_configs = _refuse_push
    on_delete_task_push_notification_config = _refuse_push

    async def _submit(self, params: SendMessageRequest, request: A2ARequest) -> Run:
        message, catalogue = params.message, request.agent.catalogue
        messages.check_required_fields(params)
        validate_history_length(params.configuration)
        if params.configuration.HasField("task_push_notification_config"):
            raise PushNotificationNotSupportedError(_NO_PUSH)
        if message.task_id:
            return await self._answer(self._own_run(message.task_id, request), message, request)
        if len(message.context_id) > _LONGEST_CONTEXT_ID:
            raise InvalidParamsError(f"A contextId has at most {_LONGEST_CONTEXT_ID} characters.")
        export = messages.export_of(params, catalogue)
        submission = Submission(
            request.agent.name,
            export,
            await messages.input_of(message.parts, export, request),
            request.principal,
            source=tasks.SOURCE,
            metadata={tasks.CONTEXT_ID: message.context_id or str(uuid.uuid4())},
            depth=messages.depth_of(params),
            traceparent=request.traceparent,
        )
        run = await self._runs.submit(submission)
        request.drop_bodies()  # The run needs that room to begin.
        return run

    async def _answer(self, run: Run, message: Message, request: A2ARequest) -> Run:
        if (asked := tasks.question_of(run)) is None:
            raise UnsupportedOperationError("This task needs no input. Leave out taskId.")
        if message.context_id not in ("", run.metadata[tasks.CONTEXT_ID]):
            raise InvalidParamsError("That is not this task's contextId. Leave it out.")
        value = await messages.answer_of(message.parts, asked.answer_schema, request)
        return await self._runs.answer(run.id, request.principal, value, None, asked.id)

    def _own_run(self, task_id: str, request: A2ARequest) -> Run:
        run = self._runs.get(task_id)
        expected = (request.agent.name, request.principal, tasks.SOURCE)
        if (run.agent, run.principal, run.source) != expected:
            raise TaskNotFoundError
        return run

    def _filter(self, params: ListTasksRequest, request: A2ARequest) -> RunFilter:
        if self._policy.needs_proof_to_list(request.principal) and not params.context_id:
            raise InvalidParamsError("With no token, tasks are listed only by their contextId.")
        since = None
        if params.HasField("status_timestamp_after"):
            after = params.status_timestamp_after
            since = after.seconds + after.nanos / 1e9 - _TIMESTAMP_ROUNDING
        wanted = RunFilter(
            agent=request.agent.name,
            principal=request.principal,
            source=tasks.SOURCE,
            metadata={tasks.CONTEXT_ID: params.context_id} if params.context_id else {},
            changed_since=since,
        )
        return tasks.narrowed_to(wanted, params.status)


def _position(token: str) -> int | None:
    if token and not (token.isdecimal() and len(token) <= _LONGEST_PAGE_TOKEN):
        raise InvalidParamsError("pageToken must be the nextPageToken of an earlier page.")
    return int(token) if token else None
