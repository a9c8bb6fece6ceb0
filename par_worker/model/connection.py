"""One endpoint, reached over plain HTTP.

The providers' SDKs are not used: an agent may pin any version of them, and compatible servers
stray from their typed models.
"""

import asyncio
import json
import logging
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, contextmanager
from typing import TYPE_CHECKING, Any, Protocol

from par_wire.models.causes import Cause, causes_of
from par_wire.models.endpoints import Endpoint
from par_wire.models.failures import (
    Failure,
    broken_off,
    error_message,
    from_response,
    silent,
    unreachable,
)
from par_worker._runtime.sdk_process import SdkProcess
from par_worker.model import anthropic_wire, openai_wire, responses_wire
from par_worker.model.draft import Draft
from par_worker.model.http import new_client, read_events
from par_worker.model.quirks import Quirks
from par_worker.model.truncation import check_prompt_was_read
from par_worker.model.types import Request

if TYPE_CHECKING:
    import httpx2

logger = logging.getLogger("par_worker.model")

_CONNECT_TIMEOUT = 10
# Finish reasons of vLLM, OpenRouter and DeepSeek.
_BROKEN_OFF = ("abort", "error", "insufficient_system_resource")


class Wire(Protocol):
    """A module that writes and reads one API's format."""

    NAME: str
    PATH: str

    def write_body(
        self, request: Request, endpoint: Endpoint, quirks: Quirks
    ) -> dict[str, Any]: ...
    def read_reply(self, reply: Mapping[str, Any], draft: Draft) -> None: ...
    def read_event(self, event: Mapping[str, Any], draft: Draft) -> str: ...


class Connection:
    _client: "httpx2.AsyncClient"

    def __init__(self, endpoint: Endpoint, sdks: SdkProcess) -> None:
        self.endpoint = endpoint
        self._sdks = sdks
        self.retry_at = 0.0  # on the monotonic clock; set by Retry-After
        # OpenAI's reasoning models refuse max_tokens, and some other servers ignore the new name.
        is_openai = endpoint.is_provider and not endpoint.speaks_anthropic
        self._quirks = Quirks("max_completion_tokens" if is_openai else "max_tokens")
        self._opening = asyncio.Lock()
        self._is_open = False

    async def open(self) -> None:
        async with self._opening:
            if not self._is_open:
                # In a thread, as it imports the library and reads the trusted certificates.
                self._client = await asyncio.to_thread(
                    new_client, not self.endpoint.is_local, self._sdks
                )
                self._is_open = True

    async def close(self) -> None:
        if self._is_open:
            await self._client.aclose()

    async def exchange(
        self, request: Request, draft: Draft, timeout: float
    ) -> AsyncGenerator[str, None]:
        """Fills `draft` with the reply, yielding a stream's text as it comes. Raises Failure."""
        wire, response = await self._post_adapting(request, timeout)
        async with aclosing(response):
            with self._as_failure(wire, timeout):
                if not request.stream:
                    wire.read_reply(self._counted(json.loads(await response.aread()), draft), draft)
                else:
                    async with aclosing(read_events(response)) as events:
                        async for event in events:
                            if text := wire.read_event(self._counted(event, draft), draft):
                                yield text
        if draft.finish_reason in _BROKEN_OFF:
            message = f"the server broke the reply off ({draft.finish_reason})"
            raise Failure(message, retry=True, may_have_run=True)
        if request.stream and draft.finish_reason is None:
            raise Failure("the stream ended before the reply did", retry=True, may_have_run=True)
        if not self.endpoint.is_provider:
            check_prompt_was_read(request, draft)

    async def _post_adapting(
        self, request: Request, timeout: float
    ) -> tuple[Wire, "httpx2.Response"]:
        """Asks again, in another way, for as long as a refusal suggests one."""
        quirks, tried, refusal = self._quirks, [], None
        while True:
            wire, body = self._write(request, quirks)
            tried.append(body)
            try:
                response = await self._post(wire, body, request, timeout)
            except Failure as failure:
                if refusal and failure.status in (404, 405):  # The server has no other API.
                    raise refusal from None
                if refusal and not quirks.replays and failure.status == refusal.status:
                    raise refusal from None  # It was not about the signatures.
                limit = body.get(quirks.limit_name) or body.get("max_output_tokens")
                remedies = quirks.remedies(request, limit, failure)
                untried = (each for each in remedies if self._write(request, each)[1] not in tried)
                if (remedy := next(untried, None)) is None:
                    raise
                quirks, refusal = remedy, failure
                logger.info("%s: %s. Asking another way.", self.endpoint.model, failure.message)
            else:
                if refusal:
                    self._quirks = quirks.for_next_request()
                return wire, response

    def _write(self, request: Request, quirks: Quirks) -> tuple[Wire, dict[str, Any]]:
        wire: Wire = openai_wire
        if self.endpoint.speaks_anthropic:
            wire = anthropic_wire
        elif self.endpoint.speaks_responses or quirks.uses_responses(request):
            wire = responses_wire
        body = wire.write_body(request, self.endpoint, quirks)
        for name, value in (request.extra_body or {}).items():
            mergeable = isinstance(value, dict) and isinstance(body.get(name), dict)
            body[name] = body[name] | value if mergeable else value
        return wire, body

    async def _post(
        self, wire: Wire, body: dict[str, Any], request: Request, timeout: float
    ) -> "httpx2.Response":
        """Returns a successful response with its body unread."""
        import httpx2

        endpoint = self.endpoint
        outgoing = self._client.build_request(
            "POST",
            endpoint.address(wire.PATH),
            json=body,
            headers={**endpoint.headers(), **request.headers},
            timeout=httpx2.Timeout(timeout, connect=_CONNECT_TIMEOUT),
        )
        with self._as_failure(wire, timeout):
            response = await self._client.send(outgoing, stream=True)
            if response.is_success:
                return response
            async with aclosing(response):
                await response.aread()
        try:
            complaint = response.json()
        except ValueError:
            complaint = response.text
        raise from_response(endpoint, response.status_code, response.headers, complaint)

    def _counted(self, answer: Any, draft: Draft) -> Any:
        """Reads the usage, and raises the error that a server sent after it had answered 200."""
        draft.counts.read(answer)
        inner = answer["response"] if answer.get("type") == "response.failed" else answer
        if inner.get("error") or inner.get("type") == "error":
            reason = error_message(self.endpoint, inner)
            causes = causes_of(inner, reason) & {Cause.PROMPT_TOO_LONG}
            raise Failure(reason, causes=causes) if causes else broken_off(reason)
        return answer

    @contextmanager
    def _as_failure(self, wire: Wire, timeout: float) -> Iterator[None]:
        import httpx2

        try:
            yield
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            raise unreachable(self.endpoint, error) from None
        except httpx2.TimeoutException:
            raise silent(timeout) from None
        except httpx2.HTTPError:
            raise broken_off("connection lost") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            message = f"the answer is not in the {wire.NAME} format"
            raise Failure(message, may_have_run=True) from None
