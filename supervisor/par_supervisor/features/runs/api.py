"""/v1/runs and /v1/topics. Any token may use them, within its scope."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from par_supervisor.api.dependencies import Par, TokenHolder
from par_supervisor.bodies import LARGE
from par_supervisor.bodies.json_text import check
from par_supervisor.bodies.offload import offload
from par_supervisor.features.runs.idempotency import Claim
from par_supervisor.features.runs.large_bodies import (
    JsonInPieces,
    RouteWithInput,
    body_of,
    reply_with_values,
)
from par_supervisor.features.runs.model import Run, RunFilter, RunPage, RunState, Submission
from par_supervisor.features.runs.service import Runs
from par_supervisor.features.runs.steps import StepPage
from par_supervisor.features.runs.topics import deliveries
from par_supervisor.features.runs.values import as_json
from par_supervisor.gateway.proxy import BETWEEN_EVENTS
from par_wire.errors import AgentError
from par_wire.http.events import error_event
from par_wire.tickets import Caller

router = APIRouter(prefix="/v1", tags=["runs"])
_with_input = APIRouter(route_class=RouteWithInput)
_KEEP_ALIVE = 15.0
_ANY_JSON: dict[str, Any] = {"requestBody": {"content": {"application/json": {"schema": {}}}}}
_Cursor = Annotated[int | None, Query(ge=0, lt=2**63)]
_Key = Annotated[str | None, Header(description="The same key gives the same runs again.")]
_Parent = Annotated[str | None, Header(description="The W3C trace that the runs continue.")]


async def _runs(request: Request) -> Runs:
    runs: Runs = request.app.state.runs
    return runs


Service = Annotated[Runs, Depends(_runs)]


class RunRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    agent: str = Field(max_length=100)
    export: str = Field(max_length=100)
    input: Any = None
    step: bool = Field(default=False, description="Have a workflow pause before each step.")
    metadata: dict[str, Any] = Field(default_factory=dict, description="Yours; up to 16 KB.")
    callback_url: str | None = Field(default=None, description="Told when it waits or ends.")


class Resumption(BaseModel):
    # A field that was dropped in silence could be a decision, such as `approved: false`.
    model_config = ConfigDict(extra="forbid")

    step: bool | None = Field(default=None, description="Enter or leave step mode.")
    pause_id: int | None = Field(default=None, description="Resume only from this pause.")


class Answer(BaseModel):
    model_config = ConfigDict(extra="forbid")

    value: Any
    name: str | None = Field(default=None, description="The question's, if several are open.")
    id: int | None = Field(
        default=None, description="The question's, so that no other is answered."
    )


class Published(BaseModel):
    topic: str
    runs: list[Run]


@_with_input.post("/runs", status_code=202, response_model=Run)
async def start_run(
    wanted: RunRequest,
    request: Request,
    holder: TokenHolder,
    par: Par,
    runs: Service,
    idempotency_key: _Key = None,
    traceparent: _Parent = None,
) -> Response:
    """Call an export in the background. The run is on disk before this answers."""
    input = {} if wanted.input is None else wanted.input
    body = request.state.input or as_json(input, par.settings.max_body)
    new = Submission(
        *(wanted.agent, wanted.export, body, holder),
        metadata=wanted.metadata,
        step=wanted.step,
        callback_url=wanted.callback_url,
        traceparent=traceparent,
    )
    run = await runs.submit(new, idempotency_key)
    reply = await reply_with_values(request, run, [run], 202)
    reply.headers["location"] = f"/v1/runs/{run.id}"
    return reply


router.include_router(_with_input)


@router.get("/runs", response_model=RunPage)
async def list_runs(
    request: Request,
    holder: TokenHolder,
    par: Par,
    runs: Service,
    agent: str | None = None,
    state: Annotated[list[RunState] | None, Query()] = None,
    source: str | None = None,
    principal: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    before: _Cursor = None,
) -> Response:
    """Newest first. Other tokens than admins' see their own, and those they approve or manage."""
    wanted = RunFilter(agent or None, principal or None, set(state or ()), source or None)
    policy = par.access.policy
    if not principal:
        wanted = wanted.seen_by(holder, policy)
        wanted = replace(wanted, to_approve=policy.approves(holder), managed=policy.managed(holder))
    elif principal != holder and policy.managed(holder):
        wanted = replace(wanted, among_agents=policy.managed(holder))
    else:
        wanted = wanted.seen_by(holder, policy)
    page = runs.queries.page(wanted, limit, before)
    page.runs = [runs.as_seen_by(run, holder) for run in page.runs]
    return await reply_with_values(request, page, page.runs)


@router.get("/runs/{run_id}", response_model=Run)
async def get_run(run_id: str, request: Request, holder: TokenHolder, runs: Service) -> Response:
    run = runs.get_as_approver_too(run_id, holder)
    return await reply_with_values(request, run, [run])


@router.get("/runs/{run_id}/input")
async def get_input(run_id: str, request: Request, holder: TokenHolder, runs: Service) -> Response:
    runs.check_visible(run_id, holder)
    await request.state.lease.cover(runs.size_of(run_id, "input"))
    return JsonInPieces([await runs.load(run_id, "input")])


@router.get("/runs/{run_id}/steps")
async def list_steps(
    run_id: str,
    holder: TokenHolder,
    runs: Service,
    limit: Annotated[int, Query(ge=1, le=1000)] = 1000,
    after: _Cursor = None,
) -> StepPage:
    """The steps of a durable run or a workflow that have ended, in that order."""
    return runs.steps(run_id, holder, after or 0, limit)


@router.post("/runs/{run_id}/answer")
async def answer_run(run_id: str, answer: Answer, holder: TokenHolder, runs: Service) -> Run:
    """Answer the run's open question. 422 if the value doesn't fit, 409 if none is open."""
    return await runs.answer(run_id, holder, answer.value, answer.name, answer.id)


@router.post("/runs/{run_id}/move")
async def move_run(run_id: str, holder: TokenHolder, par: Par, runs: Service) -> Run:
    """Have a waiting or queued run go on with the agent's present version. Admins only."""
    par.access.policy.check_admin(holder)
    return await runs.move(run_id, holder)


@router.post("/runs/{run_id}/cancel")
async def cancel_run(run_id: str, holder: TokenHolder, runs: Service) -> Run:
    return await runs.cancel(run_id, holder)


@router.post("/runs/{run_id}/resume")
async def resume_run(
    run_id: str, holder: TokenHolder, runs: Service, how: Resumption | None = None
) -> Run:
    """Let a paused run go on, or queue an interrupted or failed one again."""
    how = how or Resumption()
    return await runs.resume(run_id, holder, step=how.step, pause_id=how.pause_id)


@router.get("/runs/{run_id}/events", response_class=StreamingResponse)
async def follow_run(
    run_id: str,
    request: Request,
    holder: TokenHolder,
    runs: Service,
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**63)] = None,
    after: _Cursor = None,
) -> Response:
    """Server-sent events, from the first or after `Last-Event-ID`. `done` carries the run."""
    runs.check_visible(run_id, holder)
    request.scope["state"][BETWEEN_EVENTS] = True

    async def events() -> AsyncIterator[bytes]:
        seen = last_event_id or after or 0
        try:
            while True:
                try:
                    async with aclosing(runs.follow(run_id, seen)) as coming:
                        while batch := await asyncio.wait_for(anext(coming, None), _KEEP_ALIVE):
                            runs.check_visible(run_id, holder)
                            seen = batch[-1].id
                            yield b"".join(event.server_sent() for event in batch)
                    break
                except TimeoutError:
                    yield b": waiting\n\n"
            if (run := runs.get(run_id, holder)).state.ended:
                yield b"event: done\ndata: %s\n\n" % run.model_dump_json().encode()
        except AgentError as error:
            yield error_event(error, request.state.request_id)

    headers = {"cache-control": "no-cache", "x-accel-buffering": "no"}
    return StreamingResponse(events(), media_type="text/event-stream", headers=headers)


@router.get("/callback-secret")
async def callback_secret(holder: TokenHolder, runs: Service) -> dict[str, str]:
    """The secret that signs the callbacks of the runs that this token starts."""
    return {"secret": runs.callbacks.secret_of(holder)}


@router.post("/topics/{topic}", status_code=202, response_model=Published, openapi_extra=_ANY_JSON)
async def publish(
    topic: str,
    request: Request,
    holder: TokenHolder,
    par: Par,
    runs: Service,
    idempotency_key: _Key = None,
    traceparent: _Parent = None,
) -> Response:
    """Start one run for each subscriber, with the body as its input."""
    body = await body_of(request)
    if len(body) <= LARGE:  # Stripping a large one would copy it.
        body = body.strip() or b"{}"
    try:
        await offload(check, body)
    except ValueError as error:
        message = f"The body is not valid JSON: {error}. Send the message as one JSON value."
        raise AgentError("malformed_json", message) from None
    claim = await Claim.of(holder, idempotency_key, topic, body)
    new = deliveries(par, topic, body, Caller(None, holder), traceparent, depth=0)
    started = await runs.submit_together(new, claim)
    return await reply_with_values(request, Published(topic=topic, runs=started), started, 202)
