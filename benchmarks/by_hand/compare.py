"""PAR's public port beside supervisord + nginx + uvicorn/FastAPI. Run: make bench-by-hand"""

import contextlib
import json
import os
import re
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path

HERE = Path(__file__).parent
BODY = {"text": "hello", "count": 3}
TOKEN = os.urandom(16).hex()
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {TOKEN}"}
ROUNDS, SECONDS = 5, 4
MILLISECONDS = {"us": 0.001, "ms": 1.0, "s": 1000.0}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def tool(name: str) -> str:
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    return found or sys.exit(f"{name} is missing. On Debian: apt-get install nginx-light wrk")


@contextlib.contextmanager
def serving(command: Sequence[str | Path], port: int) -> Iterator[str]:
    """The echo's URL, once it gives the right answer."""
    url = f"http://127.0.0.1:{port}/agents/echo/exports/echo"
    request = urllib.request.Request(url, json.dumps(BODY).encode(), HEADERS)
    variables = os.environ | {"PAR_ADMIN_TOKEN": TOKEN}
    with subprocess.Popen(command, env=variables, stdout=subprocess.DEVNULL) as server:
        try:
            for _ in range(600):
                with contextlib.suppress(OSError), urllib.request.urlopen(request) as reply:
                    assert json.load(reply) == BODY
                    break
                time.sleep(0.1)
            else:
                sys.exit(f"{command[0]} did not answer.")
            yield url
        finally:
            server.terminate()


def par(folder: Path) -> contextlib.AbstractContextManager[str]:
    port = free_port()
    command: list[str | Path] = [Path(sys.executable).with_name("par-supervisor"), "serve"]
    command += ["--port", str(port), "--grpc-port", str(free_port()), "--require-auth"]
    command += ["--data-dir", folder / "par", "--bundled", "none", "--packages", HERE / "echo"]
    return serving(command, port)


def by_hand(folder: Path, supervisord: str) -> contextlib.AbstractContextManager[str]:
    port = free_port()
    values = {"FOLDER": folder, "PORT": port, "PYTHON": sys.executable, "NGINX": tool("nginx")}
    for source in (HERE / "echo/echo_agent.py", *(HERE / "peer").glob("*.*")):
        text = re.sub(r"@(\w+)@", lambda name: str(values[name[1]]), source.read_text())
        (folder / source.name).write_text(text)
    folder.chmod(0o755)  # nginx's workers drop root, and must reach the socket.
    return serving([supervisord, "--configuration", folder / "supervisord.conf"], port)


def load(url: str, script: Path, connections: int, seconds: int) -> tuple[float, float]:
    """Calls per second, and the median latency in milliseconds."""
    command = [tool("wrk"), "-t1", f"-c{connections}", f"-d{seconds}s", "--latency", "-s"]
    report = subprocess.check_output([*command, str(script), url], text=True)
    rate = re.search(r"Requests/sec:\s+([\d.]+)", report)
    median = re.search(r"50%\s+([\d.]+)(\w+)", report)
    if not rate or not median or "Non-2xx" in report or "Socket errors" in report:
        sys.exit(f"Calls failed:\n{report}")
    return float(rate[1]), float(median[1]) * MILLISECONDS[median[2]]


def row(label: str, sides: list[list[float]], digits: int) -> float:
    ours, theirs = map(statistics.median, sides)
    shown = f"{{:,.{digits}f}}".format
    cells = [f"{shown(statistics.median(s))} ({shown(min(s))} to {shown(max(s))})" for s in sides]
    print(f"| {label} | {' | '.join(cells)} | {ours / theirs:.2f} |")
    return ours / theirs


def main(supervisord: str) -> int:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        script = folder / "post.lua"
        lines = ['wrk.method = "POST"', f"wrk.body = '{json.dumps(BODY)}'"]
        script.write_text(
            "\n".join(lines + [f'wrk.headers["{k}"] = "{v}"' for k, v in HEADERS.items()])
        )
        rates: list[list[float]] = [[], []]
        latencies: list[list[float]] = [[], []]
        with par(folder) as ours, by_hand(folder, supervisord) as theirs:
            for url in (ours, theirs):
                load(url, script, 32, 2)
            for _ in range(ROUNDS):
                for side, url in enumerate((ours, theirs)):
                    rates[side].append(load(url, script, 32, SECONDS)[0])
                    latencies[side].append(load(url, script, 1, SECONDS // 2)[1])
    print("| | PAR | By hand | Ratio |\n|---|---|---|---|")
    ratio = row("Calls per second, 32 connections", rates, 0)
    row("Median latency in ms, one connection", latencies, 3)
    print(f"\nAt least as many calls per second: {'met' if ratio >= 1 else 'MISSED'}")
    return int(ratio < 1)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
