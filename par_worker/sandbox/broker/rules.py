"""Which names a tree may look up, and where it may connect. No I/O."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from par_worker.sandbox.broker.addresses import (
    Address,
    Block,
    is_private_block,
    is_public,
    is_within,
)


class Allowed(NamedTuple):
    """One entry of a list of hosts."""

    host: str | Block
    """A name, `*.` and a name, or a block of addresses."""
    ports: Collection[int]

    def has_name(self, name: str) -> bool:
        if not isinstance(self.host, str):
            return False
        return name.endswith(self.host[1:]) if self.host.startswith("*.") else name == self.host


class Refusal(NamedTuple):
    reason: Literal["unlisted", "private", "denied"]
    name: str | None
    """The name that was looked up, if the broker knows of one."""
    address: Address | None = None
    port: int | None = None


@dataclass(frozen=True)
class Rules:
    everything: bool = False
    allowed: Sequence[Allowed] = ()
    trusted: bool = False
    """Whether the list is the operator's, so that any entry may lead to a private address."""
    denied: Sequence[Block] = ()
    """Refused whatever else allows them."""

    def may_look_up(self, name: str) -> bool:
        return self.everything or any(entry.has_name(name) for entry in self.allowed)

    def refusal(self, address: Address, port: int, names: Sequence[str]) -> Refusal | None:
        """Why it may not connect there, given the names that are known to lead to the address."""
        known = names[-1] if names else None
        if is_within(address, self.denied):
            return Refusal("denied", known, address, port)
        entries = [entry for entry in self.allowed if port in entry.ports]
        blocks = [entry.host for entry in entries if not isinstance(entry.host, str)]
        blocks = [block for block in blocks if address in block]
        # A private block shows the operator what it opens. A name or a wider block does not.
        if self.everything or any(map(is_private_block, blocks)):
            return None
        listed = [name for name in names if any(entry.has_name(name) for entry in entries)]
        if not (listed or blocks):
            return Refusal("unlisted", known, address, port)
        if self.trusted or is_public(address):
            return None
        return Refusal("private", listed[-1] if listed else known, address, port)
