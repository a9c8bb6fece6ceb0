"""What is sampled through a soak, and how far each may rise and still count as flat."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from benchmarks.harness.processes import descriptors, tree
from benchmarks.harness.supervisor import Supervisor
from benchmarks.scale.accounts import anonymous_pss_mib, cgroups_beside, folder_mib
from benchmarks.scale.soak.agents import STEADY


@dataclass(frozen=True)
class Gauge:
    key: str
    title: str
    unit: str
    allowance: float
    read: Callable[[Supervisor], float]


def _threads(par: Supervisor) -> int:
    threads = 0
    for process in tree(par.pid):
        with suppress(psutil.NoSuchProcess):
            threads += process.num_threads()
    return threads


def _cgroups(par: Supervisor) -> int:
    return cgroups_beside(par.status(STEADY)["workers"][0]["pid"])


# A third of 15 minutes has about 100,000 calls, 50 upgrades and 50 kills. So these allowances
# catch 20 bytes a call, or one descriptor or thread for every tenth upgrade.
GAUGES = (
    Gauge("memory", "PSS, less mapped files", "MiB", 2, lambda par: anonymous_pss_mib(par.pid)),
    Gauge("descriptors", "descriptors", "", 4, lambda par: descriptors(tree(par.pid))),
    Gauge("threads", "threads", "", 4, _threads),
    Gauge("processes", "processes", "", 0, lambda par: len(tree(par.pid))),
    Gauge("cgroups", "workers' cgroups", "", 0, _cgroups),
    Gauge("disk", "the data folder", "MiB", 0.25, lambda par: folder_mib(par.data_dir)),
)
