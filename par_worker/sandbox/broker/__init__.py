"""Decide, from outside the sandbox, the calls that neither Landlock nor a filter can judge.

A filter sees only numbers: not which file a chmod names, whose process an id is, nor where a
socket connects. It hands those calls to the broker, which must be an ancestor of the confined
processes.
"""

from par_worker.sandbox.broker.addresses import is_private_block
from par_worker.sandbox.broker.network import Network
from par_worker.sandbox.broker.rules import Allowed, Refusal, Rules
from par_worker.sandbox.broker.server import Broker

__all__ = ["Allowed", "Broker", "Network", "Refusal", "Rules", "is_private_block"]
