"""Memory, CPU and process limits over each worker's whole tree. See docs/limits.md."""

from par_supervisor.system.limits.group import Group
from par_supervisor.system.limits.limiter import Limiter

__all__ = ["Group", "Limiter"]
