"""The agent's own handlers, as a BentoML service."""

from collections.abc import AsyncGenerator

import bentoml  # type: ignore[import-not-found]

from benchmarks.side_by_side.echo.echo_agent import Message, echo, token_events


@bentoml.service(workers=1, logging={"access": {"enabled": False}})
class Echo:
    # BentoML has validated the arguments, so the message is not validated again.
    @bentoml.api(route="/agents/echo/exports/echo")  # type: ignore[untyped-decorator]
    async def echo(self, text: str, count: int) -> Message:
        return await echo(Message.model_construct(text=text, count=count))

    @bentoml.api(route="/agents/echo/exports/tokens")  # type: ignore[untyped-decorator]
    async def tokens(self, text: str, count: int) -> AsyncGenerator[str, None]:
        async for event in token_events(Message.model_construct(text=text, count=count)):
            yield event
