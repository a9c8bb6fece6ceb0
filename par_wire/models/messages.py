"""How a model request is accounted for, over a link: `Hold`, the request itself, then `Settle`.

The gateway sends these for its clients. A worker with `model: true` sends them for `ctx.model`.
"""

import base64
import json
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from pydantic import Field, TypeAdapter

from par_wire.errors import AgentError
from par_wire.messages import Message
from par_wire.models.counts import MOST_TOKENS

LONGEST_NAME = 200
LONGEST_WAIT = 30.0
_Tokens = Annotated[int, Field(ge=0, le=MOST_TOKENS)]
_Money = Annotated[float, Field(ge=0, le=10**12)]
_Name = Annotated[str, Field(max_length=LONGEST_NAME)]
_Trace = Annotated[str, Field(pattern=r"^00-[0-9a-f]{32}-[0-9a-f]{16}-01$")]


@dataclass(frozen=True)
class Origin:
    """The call or run that a request is made for, as its worker says. It follows a worker's key."""

    call: _Name  # Unlike a request's id, no two calls share it.
    request_id: _Name
    principal: _Name
    is_run: bool = False
    by_agent: bool = False  # Then `request_id` may be that of a run further up the chain.
    traceparent: _Trace | None = None

    def key(self, worker_key: str) -> str:
        packed = base64.urlsafe_b64encode(json.dumps(list(vars(self).values())).encode())
        return f"{worker_key}.{packed.decode().rstrip('=')}"

    @classmethod
    def in_key(cls, key: str) -> Self | None:
        """None for a worker's own key."""
        if not (packed := key.partition(".")[2]):
            return None
        try:
            given = cls(*json.loads(base64.urlsafe_b64decode(packed + "==")))
            return cls(**vars(_ORIGINS.validate_python(vars(given))))
        except (ValueError, TypeError, RecursionError):
            raise unknown_key() from None


_ORIGINS = TypeAdapter(Origin)


def unknown_key() -> AgentError:
    message = (
        "PAR's model gateway does not know this key. A key ends with its worker: read it from "
        "OPENAI_API_KEY or ANTHROPIC_API_KEY at each start."
    )
    return AgentError("invalid_api_key", message, 401)


@dataclass(frozen=True)
class Ask:
    """The most that a request could spend."""

    model: _Name
    prompt: _Tokens  # An estimate.
    output: _Tokens | None  # For each reply. None if the request sets no limit.
    least: _Tokens = 1  # With a lower limit, the request is not worth sending.
    replies: Annotated[int, Field(ge=1, le=1024)] = 1
    price: tuple[_Money, _Money] | None = None  # Of a million tokens: input, then output.
    # Seconds to wait for requests in flight to give back what they don't spend.
    patience: Annotated[float, Field(ge=0, le=LONGEST_WAIT)] = LONGEST_WAIT


@dataclass(frozen=True)
class Spent:
    input_tokens: _Tokens = 0
    output_tokens: _Tokens = 0
    cached_tokens: _Tokens = 0
    cost: _Money | None = None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Spent") -> "Spent":
        costs = [cost for cost in (self.cost, other.cost) if cost is not None]
        return Spent(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            sum(costs) if costs else None,
        )


@dataclass(frozen=True)
class Outcome:
    """How one attempt at one endpoint ended."""

    status: Annotated[int, Field(ge=100, le=599)]
    spent: Spent = field(default_factory=Spent)
    estimated: bool = False
    error: Annotated[str, Field(max_length=1000)] | None = None


class Hold(Message[int | None]):
    """Sets tokens aside. Answered with the reply's limit, or None to leave it without one.

    `Settle` must follow, unless this is refused.
    """

    id: _Name
    key: Annotated[str, Field(max_length=2000)]  # From a worker, only its `Origin` counts.
    endpoint: Annotated[str, Field(max_length=2000)]
    operation: Literal["chat", "embeddings"]
    ask: Ask


class Settle(Message[None]):
    id: _Name
    outcome: Outcome
    prompts: bytes = b""  # The request and the reply, where the operator asked to keep them.
