"""Building and deploying a package with ten times the bytes, and one with ten times the files."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.harness.errors import expect
from benchmarks.harness.figures import Figure
from benchmarks.harness.supervisor import BIN, Supervisor
from benchmarks.harness.timing import milliseconds, turns
from benchmarks.scale import fleet
from benchmarks.scale.accounts import peak_mib
from benchmarks.scale.plan import GROWTH, Plan, growth

_AGENT = "packed"
_QUANTITIES = {
    "build-time": ("apkg build", "ms"),
    "build-memory": ("peak RSS of apkg build", "MiB"),
    "deploy-time": ("a deploy", "ms"),
    "deploy-memory": ("peak RSS of the supervisor", "MiB"),
}
Shape = tuple[int, int]  # Python modules, and bytes of data.


def measure(plan: Plan) -> Iterator[Figure]:
    usual = (plan.package_modules // GROWTH, plan.package_bytes // GROWTH)
    larger = {"bytes": (usual[0], plan.package_bytes), "files": (plan.package_modules, usual[1])}
    shapes = [usual, *larger.values()]
    samples: dict[Shape, list[dict[str, float]]] = {shape: [] for shape in shapes}
    with ExitStack() as stack:
        # One each, since a peak never falls.
        supervisors = {shape: stack.enter_context(Supervisor()) for shape in shapes}
        for shape, par in supervisors.items():
            _write_source(par.folder / "source", *shape)
        for version, shape in enumerate(turns(shapes, plan.rounds)):
            samples[shape].append(_build_and_deploy(supervisors[shape], str(version)))
    for dimension, large in larger.items():
        for key, (title, unit) in _QUANTITIES.items():
            title = f"Packages, by {dimension}: {title}"
            figure = growth(f"package-{dimension}-{key}", title, unit, _label(large), _label(usual))
            for shape in (large, usual):
                figure.samples[_label(shape)] = [sample[key] for sample in samples[shape]]
            yield figure


def _label(shape: Shape) -> str:
    return f"{shape[0]:,} modules, {shape[1] / 10**6:g} MB"


def _write_source(folder: Path, modules: int, data: int) -> None:
    (folder / "library").mkdir(parents=True)
    (folder / "main.py").write_text(fleet.SOURCE)
    (folder / "data.bin").write_bytes(os.urandom(data))
    for number in range(modules):
        (folder / f"library/module_{number}.py").write_text(f"{fleet.SOURCE}\nNUMBER = {number}\n")


def _build_and_deploy(par: Supervisor, version: str) -> dict[str, float]:
    (par.folder / "source/agent.yaml").write_text(fleet.manifest(_AGENT, version=version))
    began, peak = time.perf_counter(), 0.0
    command = [str(BIN / "apkg"), "build", "source"]
    with subprocess.Popen(command, cwd=par.folder, stdout=subprocess.DEVNULL) as build:
        while build.poll() is None:  # Its rusage would count this process's memory too.
            peak = max(peak, peak_mib(build.pid))
            time.sleep(0.002)
    taken = (time.perf_counter() - began) * 1000
    expect(build.returncode, 0, "The exit status of apkg build")
    built = (par.folder / f"{_AGENT}-{version}.apkg").read_bytes()
    deploy = milliseconds(partial(par.deploy, built))
    fleet.check_echo(par, _AGENT)
    fleet.wait_until_settled(par)
    return dict(zip(_QUANTITIES, (taken, peak, deploy, peak_mib(par.pid)), strict=True))
