"""Confine this process with Landlock and seccomp. Standard library only; see docs/isolation.md."""

from par_worker.sandbox.confinement import Policy, confine, deny_sockets, narrow, prepare
from par_worker.sandbox.features import Support, network_gap, private_port_gap, support
from par_worker.sandbox.paths import library_paths

__all__ = [
    "Policy",
    "Support",
    "confine",
    "deny_sockets",
    "library_paths",
    "narrow",
    "network_gap",
    "prepare",
    "private_port_gap",
    "support",
]
