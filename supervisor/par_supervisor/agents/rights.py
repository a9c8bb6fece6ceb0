"""The facts about one deployed agent by which the access policy decides."""

from collections.abc import Collection
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Rights:
    anonymous: bool  # Whether a caller needs no token.
    calls: Collection[str]  # Whom it may call.
    network: bool
    internal: Collection[str]  # The exports that no client may call.
    # The principals that have called it, kept up to date. It can act for nobody else.
    callers: Collection[str] = field(compare=False)
    cors: Collection[str] = ()  # The origins whose pages may call it.
    public: Collection[str] = ()  # The paths that need no token.
