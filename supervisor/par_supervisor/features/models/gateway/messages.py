"""What only the gateway and the supervisor say to each other, beside `Hold` and `Settle`."""

from dataclasses import dataclass

from par_wire.messages import Message
from par_wire.models.messages import Hold, Outcome


@dataclass(frozen=True)
class Holder:
    agent: str
    variables: dict[str, str]  # Its MODEL_* settings, with the real keys.
    record_prompts: bool


class Identify(Message[Holder]):
    """Refused unless a live worker has this key, and its agent may still use models."""

    key: str


class Refused(Message[None]):
    """Records a request that the gateway sent nowhere."""

    request: Hold
    outcome: Outcome


class Recheck(Message[None]):
    """To the gateway: what it was told about this agent's keys may be out of date."""

    agent: str
