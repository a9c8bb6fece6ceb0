"""What supervisors say to each other. The other end may be of any earlier release."""

from ipaddress import ip_network
from typing import Any, NamedTuple

from par_wire.messages import Cause, Message
from par_worker.sandbox.broker import Allowed, Rules

# From the serving supervisor to the keeper.


class Serving(Message[None]):
    """This process now serves. When it ends, so does PAR."""

    pid: int


class Watch(Message[None]):
    """Send `Exited` when this child of the keeper's ends, or now if it has."""

    pid: int


# From the keeper to the serving supervisor.


class Exited(Message[None]):
    pid: int
    status: int


class Signalled(Message[None]):
    number: int


class Refused(Message[None]):
    """The broker has refused the tree with this mark a name or a connection."""

    mark: int
    reason: Any
    name: str | None
    address: str | None
    port: int | None


# From an old supervisor to the serving one.


class Verdicts(NamedTuple):
    refusals: list[Cause | None]  # For each of the checks.
    is_latest: bool  # False once a further reload has followed.


class Carrying(Message[Verdicts]):
    calls: dict[int, int]  # How many it has in flight, by their worker's mark.
    checks: list[list[Any]]  # Each is a method of the policy, then its arguments.
    reports: dict[str, Any]  # By part of the hand-over.


def rules_to_json(rules: Rules) -> dict[str, Any]:
    return {
        "everything": rules.everything,
        "trusted": rules.trusted,
        "denied": list(map(str, rules.denied)),
        "allowed": [
            {"name" if isinstance(host, str) else "block": str(host), "ports": list(ports)}
            for host, ports in rules.allowed
        ],
    }


def rules_from_json(given: dict[str, Any]) -> Rules:
    allowed = [
        Allowed(it.get("name") or ip_network(it["block"]), it["ports"]) for it in given["allowed"]
    ]
    denied = list(map(ip_network, given["denied"]))
    return Rules(given["everything"], allowed, given["trusted"], denied)
