"""One endpoint, reached over plain HTTP.

The providers' SDKs are not used: an agent may pin any version of them, and compatible servers
stray from their typed models.
"""

import asyncio
import json
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import TYPE_CHECKING, Any

from par_wire.models.endpoints import Endpoint
from par_wire.models.failures import Failure, error_message, from_response
from par_worker.model import anthropic_wire, openai_wire
from par_worker.model.draft import Draft
from par_worker.model.http import new_client, read_events
from par_worker.model.quirks import Quirks
from par_worker.model.types import Request

if TYPE_CHECKING:
    import httpx2

_CONNECT_TIMEOUT = 10
_BROKEN_OFF = ("abort", "error")  # finish reasons of vLLM and of OpenRouter


class Connection:
    _client: "httpx2.AsyncClient"

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.retry_at = 0.0  # on the monotonic clock; set by Retry-After
        # OpenAI's reasoning models refuse max_tokens, and some other servers ignore the new name.
        is_openai = endpoint.is_provider and not endpoint.speaks_anthropic
        self._quirks = Quirks("max_completion_tokens" if is_openai else "max_tokens")
        self._wire = anthropic_wire if endpoint.speaks_anthropic else openai_wire
        self._opening = asyncio.Lock()
        self._is_open = False

    async def open(self) -> None:
        async with self._opening:
            if not self._is_open:
                # In a thread, as it imports the library and reads the trusted certificates.
                self._client = await asyncio.to_thread(new_client, self.endpoint)
                self._is_open = True

    async def close(self) -> None:
        if self._is_open:
            await self._client.aclose()

    async def exchange(
        self, request: Request, draft: Draft, timeout: float
    ) -> AsyncGenerator[str, None]:
        """Fills `draft` with the reply, yielding a stream's text as it comes. Raises Failure."""
        async with aclosing(await self._post_adapting(request, timeout)) as response:
            with self._as_failure(timeout):
                if not request.stream:
                    self._wire.read_reply(self._checked(json.loads(await response.aread())), draft)
                else:
                    async with aclosing(read_events(response)) as events:
                        async for event in events:
                            if text := self._wire.read_event(self._checked(event), draft):
                                yield text
        if draft.finish_reason in _BROKEN_OFF:
            message = f"the server broke the reply off ({draft.finish_reason})"
            raise Failure(message, retry=True, may_have_run=True)
        if request.stream and draft.finish_reason is None:
            raise Failure("the stream ended before the reply did", retry=True, may_have_run=True)

    async def _post_adapting(self, request: Request, timeout: float) -> "httpx2.Response":
        quirks = self._quirks.for_next_request()
        last_body = None
        while True:
            body = self._wire.write_body(request, self.endpoint, quirks)
            try:
                response = await self._post(body, request, timeout)
            except Failure as failure:
                adaptable = failure.status in (400, 422) and body != last_body
                if not (adaptable and quirks.learn(body, failure.message)):
                    raise
                last_body = body
            else:
                self._quirks = quirks.for_next_request()
                return response

    async def _post(
        self, body: dict[str, Any], request: Request, timeout: float
    ) -> "httpx2.Response":
        """Returns a successful response with its body unread."""
        import httpx2

        endpoint = self.endpoint
        path = "/messages" if endpoint.speaks_anthropic else "/chat/completions"
        outgoing = self._client.build_request(
            "POST",
            endpoint.address(path),
            json=body,
            headers={**endpoint.headers(), **request.headers},
            timeout=httpx2.Timeout(timeout, connect=_CONNECT_TIMEOUT),
        )
        with self._as_failure(timeout):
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

    def _checked(self, answer: Any) -> Any:
        """Raises the error that a server sent after it had answered 200."""
        if answer.get("error") or answer.get("type") == "error":
            raise _broken_off(error_message(self.endpoint, answer))
        return answer

    @contextmanager
    def _as_failure(self, timeout: float) -> Iterator[None]:
        import httpx2

        try:
            yield
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            reason = error_message(self.endpoint, error) or "timed out"
            message = f"could not connect ({reason}); is the server running?"
            raise Failure(message, retry=True) from None
        except httpx2.TimeoutException:
            message = f"no answer for {timeout:.3g} s (see MODEL_TIMEOUT)"
            raise Failure(message, timed_out=True, may_have_run=True) from None
        except httpx2.HTTPError:
            raise _broken_off("connection lost") from None
        except (ValueError, LookupError, TypeError, AttributeError):
            api = "Anthropic's Messages" if self.endpoint.speaks_anthropic else "Chat Completions"
            raise Failure(f"the answer is not in the {api} format", may_have_run=True) from None


def _broken_off(reason: str) -> Failure:
    return Failure(f"the reply broke off ({reason})", retry=True, may_have_run=True)
