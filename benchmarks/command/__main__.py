"""A `command` agent beside the same program behind nginx: calls a second, and memory.

Exits with 1 if PAR reaches less than 0.7 of nginx's calls, or adds more than 12 MiB to a program.
"""

import argparse
import subprocess
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import machine
from benchmarks.harness.client import NO_ANSWER, Client
from benchmarks.harness.command import run
from benchmarks.harness.errors import BenchmarkError, expect
from benchmarks.harness.figures import Figure, Target
from benchmarks.harness.processes import Server, cpu_seconds, free_port, program, pss_mib, tree
from benchmarks.harness.report import Report
from benchmarks.harness.supervisor import REPO, Supervisor, export_path, package
from benchmarks.harness.wrk import load

HERE = Path(__file__).parent
LIBRARIES = REPO / ".venv-express" / "node_modules"
NGINX_CONF = HERE.parent / "side_by_side" / "by_hand" / "nginx.conf"
PROGRAMS = {"express": "with-express.js", "bare": "bare.js"}
INPUT, BODY = {"text": "hello", "count": 3}, b'{"text": "hello", "count": 3}'
CONNECTIONS = 32
NGINX = "nginx"
MANIFEST = """\
name: {name}
version: "1"
command: [node, server.js]
environment: {{NODE_ENV: production, NODE_PATH: "${{AGENT_CODE_PATH}}/libraries"}}
exports: [{{name: echo, path: /echo}}]
"""


@dataclass
class Way:
    """One way to call the program. `proxy` is the process that stands before it."""

    client: Client
    path: str
    proxy: int

    def answers(self) -> bool:
        try:
            return bool(self.client.post(self.path, INPUT) == INPUT)
        except NO_ANSWER:
            return False

    def measure(self, seconds: int) -> tuple[float, float]:
        """Calls a second, and the microseconds of CPU that each takes outside the program."""
        expect(self.client.post(self.path, INPUT), INPUT, f"The answer of {self.path}")
        before_it = [process for process in tree(self.proxy) if process.name() != "node"]
        began = cpu_seconds(before_it)
        done = load(self.client, self.path, BODY, CONNECTIONS, seconds)
        return done.calls_per_second, (cpu_seconds(before_it) - began) / done.calls * 1e6


def agent(name: str, kind: str) -> bytes:
    files: dict[str, str | bytes] = {
        "agent.yaml": MANIFEST.format(name=name),
        "server.js": (HERE / PROGRAMS[kind]).read_bytes(),
    }
    if kind == "express":
        if not LIBRARIES.is_dir():
            raise BenchmarkError("Express is missing. Run: make .venv-express/.ready")
        for path in filter(Path.is_file, LIBRARIES.rglob("*.*js*")):
            inner = path.relative_to(LIBRARIES)
            if "node_modules" in inner.parts:  # A package leaves those out.
                raise BenchmarkError(f"npm nested a library: {path}")
            files[f"libraries/{inner}"] = path.read_bytes()
    return package(files)


def behind_nginx(kind: str, folder: Path, stack: ExitStack) -> Way:
    """With the configuration of the hand-built stack: kept-alive connections, and no log."""
    folder.mkdir()
    inner, outer = free_port(), free_port()
    variables = {"PORT": str(inner), "NODE_ENV": "production", "NODE_PATH": str(LIBRARIES)}
    node = Server([program("node"), HERE / PROGRAMS[kind]], folder / "node.log", variables)
    stack.callback(node.close)
    text = NGINX_CONF.read_text().replace("unix:@FOLDER@/echo.sock", f"127.0.0.1:{inner}")
    text = text.replace("@FOLDER@", str(folder)).replace("@PORT@", str(outer))
    (folder / "nginx.conf").write_text(text)
    command = [program("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"]
    nginx = Server(command, folder / "nginx.log")
    stack.callback(nginx.close)
    way = Way(stack.enter_context(closing(Client(outer))), "/agents/echo/echo", nginx.pid)
    node.wait_for(way.answers)
    return way


def measure_calls(par: Supervisor, kind: str, rounds: int, seconds: int) -> list[Figure]:
    target = Target("at least", 0.7, NGINX)
    rates = {
        side: Figure(f"{kind}-{side}", f"{kind}: calls to its {side}", "/s", {}, [target], "higher")
        for side in ("export", "route")
    }
    cpu = Figure(f"{kind}-cpu", f"{kind}: the proxy's CPU for a call", "µs")
    par.deploy(agent(kind, kind))
    with ExitStack() as stack:
        ways = {
            "export": Way(par.http, export_path(kind, "echo"), par.pid),
            "route": Way(par.http, f"/agents/{kind}/echo", par.pid),
            NGINX: behind_nginx(kind, par.folder / kind, stack),
        }
        for way in ways.values():  # Node compiles its hot code meanwhile.
            way.measure(seconds)
        for _ in range(rounds):
            measured = {side: way.measure(seconds) for side, way in ways.items()}
            for side, figure in rates.items():
                figure.add("PAR", measured[side][0])
                figure.add(NGINX, measured[NGINX][0])
            for side, (_, microseconds) in measured.items():
                cpu.add(side if side == NGINX else f"PAR, {side}", microseconds)
    par.remove(kind)
    return [*rates.values(), cpu]


def measure_memory(par: Supervisor, agents: int) -> Figure:
    """The growth of everything but the programs: the workers, the template and the supervisor."""

    def without_programs() -> float:
        return pss_mib(process for process in tree(par.pid) if process.name() != "node")

    def add(name: str) -> None:
        par.deploy(agent(name, "bare"))
        for _ in range(200):
            expect(par.call(name, "echo", INPUT), INPUT, f"The answer of {name}")

    add("first")
    before = without_programs()
    for number in range(agents):
        add(f"further-{number}")
    added = (without_programs() - before) / agents
    title = "PSS that PAR adds to each further program"
    return Figure("memory", title, "MiB", {"PAR": [added]}, [Target("at most", 12)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=3)
    parser.add_argument("--agents", type=int, default=10)
    parser.add_argument("--out", type=Path, help="Where to save the report.")
    options = parser.parse_args()
    report = Report("command", machine.conditions())
    report.conditions["Node"] = subprocess.check_output([program("node"), "-v"], text=True).strip()
    with Supervisor() as par:
        report.figures.append(measure_memory(par, options.agents))
        report.conditions |= par.protections("first")
    with Supervisor() as par:
        for kind in options.programs:
            report.figures += measure_calls(par, kind, options.rounds, options.seconds)
    return report.finish(options.out)


if __name__ == "__main__":
    run(main)
