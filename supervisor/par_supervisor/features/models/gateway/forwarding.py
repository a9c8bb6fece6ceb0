"""Takes a request to the endpoints in turn, until one answers."""

import json
import time
from urllib.parse import quote

from par_supervisor.features.models.gateway import client, routing
from par_supervisor.features.models.gateway.answer import Answer
from par_supervisor.features.models.gateway.attempt import Attempt, hold_for
from par_supervisor.features.models.gateway.call import Call
from par_supervisor.features.models.gateway.errors import invalid, send_error
from par_supervisor.features.models.gateway.messages import Refused
from par_supervisor.features.models.gateway.request import ModelRequest, model_name
from par_supervisor.features.models.gateway.routing import Target
from par_wire.errors import AgentError
from par_wire.models.endpoints import Endpoint, ModelSettings
from par_wire.models.failover import Failover
from par_wire.models.failures import Failure
from par_wire.models.messages import Outcome


async def forward(call: Call, request: ModelRequest) -> None:
    try:
        targets = routing.targets(call.client.settings, request, call.endpoint_number)
    except AgentError as refusal:
        outcome = Outcome(refusal.status, error=refusal.message[:1000])
        await call.link.ask(Refused(hold_for(call, request, None), outcome))
        raise
    if call.endpoint_number is not None:
        await _try_once(call, request, targets[0])
        return
    failover = Failover(targets, call.client.settings.retries)
    answers: dict[Target, Answer | None] = {}
    while target := await _next_target(call, failover, answers):
        attempt = Attempt(call, request, target.endpoint)
        try:
            await attempt.run()
            return
        except Failure as failure:
            if call.reply_began:
                return  # The connection is closed, which tells the client that it broke off.
            failover.record(failure)
            answers[target] = attempt.error_answer


async def _next_target(
    call: Call, failover: Failover[Target], answers: dict[Target, Answer | None]
) -> Target | None:
    """Once none is left, the client gets the error of the first endpoint that gave one."""
    try:
        return await failover.next_connection(call.remaining)
    except AgentError:
        if not (answer := next(filter(None, answers.values()), None)):
            raise
    await answer.send(call.send)
    return None


async def _try_once(call: Call, request: ModelRequest, target: Target) -> None:
    attempt = Attempt(call, request, target.endpoint)
    try:
        if (rest := target.retry_at - time.monotonic()) > 0:
            raise Failure("it is busy", 429, retry=True, retry_after=rest)
        await attempt.run()
    except Failure as failure:
        if failure.retry_after is not None:
            target.retry_at = time.monotonic() + failure.retry_after
        if attempt.error_answer:
            await attempt.error_answer.send(call.send)
        elif not call.reply_began:
            error = AgentError("model_failed", failure.message, 502)
            await send_error(call.send, request.api.is_anthropic, error, failure)


async def describe_models(call: Call, anthropic: bool, model: str) -> None:
    """Answers with one model, or with those in an endpoint's list that the agent may name."""
    settings, path = call.client.settings, "/models"
    if model:
        routing.check_allowed(settings, model_name(model))
        if ".." in model or model == ".":  # A server would take it for another route.
            raise invalid(f"{model!r} is not a model's name.")
        path += f"/{quote(model, safe=':@')}"
    targets = [Target(each) for each in routing.speaking(settings, anthropic)]
    failover = Failover(targets, settings.retries)
    answers: dict[Target, Answer | None] = {}
    while target := await _next_target(call, failover, answers):
        answers[target] = None
        try:
            answer = await _get(call, target.endpoint, path)
        except Failure as failure:
            failover.record(failure)
            continue
        if answer.status < 300:
            await _without_forbidden(answer, settings).send(call.send)
            return
        failover.record(answer.failure(target.endpoint))
        answers[target] = answer if answer.may_be_shown else None


async def _get(call: Call, endpoint: Endpoint, path: str) -> Answer:
    silence = call.client.settings.timeout
    reply = await client.send(endpoint, f"{path}?{call.query}", call.headers, None, silence)
    try:
        return await Answer.read(endpoint, reply, silence)
    finally:
        reply.release()


def _without_forbidden(answer: Answer, settings: ModelSettings) -> Answer:
    match answer.parsed():
        case {"data": list(models)} as listing if settings.allowed:
            described = (each for each in models if isinstance(each, dict))
            kept = [each for each in described if settings.allows(str(each.get("id")))]
            answer.body = json.dumps({**listing, "data": kept}).encode()
    return answer
