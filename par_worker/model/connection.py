"""One endpoint, reached through its official SDK.

Bodies go through the SDKs' plain `post`, as dictionaries: compatible servers stray from the typed
models, and an endpoint's path need not be the provider's.
"""

import asyncio
import importlib
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from par_worker.model import anthropic_wire, openai_wire
from par_worker.model.draft import Draft
from par_worker.model.endpoints import Endpoint
from par_worker.model.failures import Failure, error_message, from_response
from par_worker.model.quirks import Quirks
from par_worker.model.types import Request

_CONNECT_TIMEOUT = 10
_CREDENTIAL_HEADERS = ("authorization", "x-api-key")
_ACCOUNT_HEADERS = ("openai-organization", "openai-project")
_BROKEN_OFF = ("abort", "error")  # finish reasons of vLLM and of OpenRouter
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.retry_at = 0.0  # on the monotonic clock; set by Retry-After
        # OpenAI's reasoning models refuse max_tokens, and some other servers ignore the new name.
        is_openai = endpoint.is_provider and not endpoint.speaks_anthropic
        self._quirks = Quirks("max_completion_tokens" if is_openai else "max_tokens")
        self._wire = anthropic_wire if endpoint.speaks_anthropic else openai_wire
        self._loading = asyncio.Lock()
        self._client: Any = None

    async def open(self) -> None:
        async with self._loading:
            if self._client is None:
                await asyncio.to_thread(self._load)  # importing an SDK takes about a second

    async def close(self) -> None:
        if self._client is not None:
            await self._client.close()

    async def exchange(
        self, request: Request, draft: Draft, timeout: float
    ) -> AsyncGenerator[str, None]:
        """Fills `draft` with the reply, yielding a stream's text as it comes. Raises Failure."""
        response = await self._post_adapting(request, timeout)
        with self._as_failure(timeout):
            if not request.stream:
                self._wire.read_reply(response, draft)
            else:
                async with response:
                    async for event in response:
                        if text := self._wire.read_event(event, draft):
                            yield text
        if draft.finish_reason in _BROKEN_OFF:
            message = f"the server broke the reply off ({draft.finish_reason})"
            raise Failure(message, retry=True, may_have_run=True)
        if request.stream and draft.finish_reason is None:
            raise Failure("the stream ended before the reply did", retry=True, may_have_run=True)

    async def _post_adapting(self, request: Request, timeout: float) -> Any:
        quirks = self._quirks.for_next_request()
        last_body = None
        while True:
            body = self._wire.write_body(request, self.endpoint, quirks)
            try:
                with self._as_failure(timeout):
                    response = await self._client.post(
                        "/messages" if self.endpoint.speaks_anthropic else "/chat/completions",
                        body=body,
                        cast_to=object,
                        stream=request.stream,
                        stream_cls=self._sdk.AsyncStream[object],
                        options={"timeout": self._http.Timeout(timeout, connect=_CONNECT_TIMEOUT)},
                    )
            except Failure as failure:
                adaptable = failure.status in (400, 422) and body != last_body
                if not (adaptable and quirks.learn(body, failure.message)):
                    raise
                last_body = body
            else:
                self._quirks = quirks.for_next_request()
                return response

    def _load(self) -> None:
        endpoint = self.endpoint
        self._http = importlib.import_module("httpx2")
        self._sdk = importlib.import_module("anthropic" if endpoint.speaks_anthropic else "openai")
        make = self._sdk.AsyncAnthropic if endpoint.speaks_anthropic else self._sdk.AsyncOpenAI
        url = urlsplit(endpoint.url)
        self._client = make(
            base_url=endpoint.url.removesuffix("/messages"),
            api_key="unused",  # keeps the SDK from looking for one; _authorise sets the real key
            default_query=dict(parse_qsl(endpoint.query)),
            max_retries=0,
            http_client=self._sdk.DefaultAsyncHttpxClient(
                follow_redirects=False,  # a redirect would carry the key to another host
                trust_env=not (url.scheme == "http" and url.hostname in _LOOPBACK),
                event_hooks={"request": [self._authorise]},
            ),
        )

    async def _authorise(self, request: Any) -> None:
        """Replaces whatever credentials the SDK took from the environment with this endpoint's."""
        endpoint = self.endpoint
        for name in _CREDENTIAL_HEADERS + (() if endpoint.is_provider else _ACCOUNT_HEADERS):
            request.headers.pop(name, None)
        if endpoint.key and endpoint.speaks_anthropic:
            request.headers["x-api-key"] = endpoint.key
        elif endpoint.key:
            request.headers["authorization"] = f"Bearer {endpoint.key}"

    @contextmanager
    def _as_failure(self, timeout: float) -> Iterator[None]:
        try:
            yield
        except (self._sdk.APIError, self._http.HTTPError) as error:
            raise self._explain(error, timeout) from None
        except (ValueError, LookupError, TypeError, AttributeError):
            api = "Anthropic's Messages" if self.endpoint.speaks_anthropic else "Chat Completions"
            raise Failure(f"the answer is not in the {api} format", may_have_run=True) from None

    def _explain(self, error: Any, timeout: float) -> Failure:
        if isinstance(error, self._sdk.APIStatusError) and error.status_code != 200:
            return from_response(
                self.endpoint, error.status_code, error.response.headers, error.body
            )
        causes = (error, error.__cause__)
        if any(isinstance(c, self._http.ConnectError | self._http.ConnectTimeout) for c in causes):
            reason = error_message(self.endpoint, error.__cause__ or error) or "timed out"
            return Failure(f"could not connect ({reason}); is the server running?", retry=True)
        if any(isinstance(cause, self._http.TimeoutException) for cause in causes):
            message = f"no answer for {timeout:.3g} s (see MODEL_TIMEOUT)"
            return Failure(message, timed_out=True, may_have_run=True)
        reason = error_message(self.endpoint, getattr(error, "body", None) or "connection lost")
        return Failure(f"the reply broke off ({reason})", retry=True, may_have_run=True)
