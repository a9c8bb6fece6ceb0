"""Follows a page as a reader would: saves its files, runs its commands and compares the output."""

import contextlib
import fnmatch
import glob
import os
import re
import shutil
import signal
import subprocess

from tests.support.supervisor import BIN, EXAMPLES, REPO, PortBlock, clean_environment, wait_until

_NEXT = "\x1e"  # printed between commands, to tell their outputs apart
# Every address, but for the loopback address that a page's own server binds.
_ADDRESS = re.compile(
    r"\w+://([^/\s\"',]+)|\b((?:localhost|\d+(?:\.\d+){3})(?::\d+)?)(?<!--bind 127\.0\.0\.1)"
)


def matches(shown, printed):
    """White space is ignored, and … stands for any text."""
    parts = "".join(shown.split()).split("…")
    return fnmatch.fnmatchcase("".join(printed.split()), "*".join(map(glob.escape, parts)))


class Reader:
    """`stand_ins` maps an address in the pages to that of the test's own server."""

    def __init__(self, folder, supervisor, stand_ins):
        self.folder = folder
        self._ports = PortBlock()
        self._running = []
        self._addresses = dict(stand_ins)
        standalone = self._ports.first + 99
        self._addresses["127.0.0.1:8001"] = f"127.0.0.1:{standalone}"
        self._file_server = self._ports.first + 98
        self._addresses["127.0.0.1:7100"] = f"127.0.0.1:{self._file_server}"
        self._env = clean_environment() | {
            "PATH": f"{BIN}:{REPO / '.venv-tools/bin'}:{os.environ['PATH']}",
            "PAR_PORT": str(self._ports.first),
            "PAR_WORKER_PORT_BASE": str(self._ports.first + 1),
            "PAR_HTTP_PORT": str(standalone),
            "PAR_BUNDLED": "none",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "no_proxy": "127.0.0.1",
        }
        self._talk_to(supervisor.port, supervisor.data_dir)
        shutil.copytree(EXAMPLES, folder / "examples")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop_all()
        self._ports.close()

    def follow(self, blocks):
        for block in blocks:
            if block.file:
                path = self.folder / block.file
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(self._localised(block.text, block))
            elif block.is_run and "until" in block.markers:
                self._leave_running(block)
            elif block.is_run:
                self._run(block)

    def _talk_to(self, port, data_dir):
        self._addresses["127.0.0.1:8000"] = f"127.0.0.1:{port}"
        self._addresses["127.0.0.1:18000"] = f"127.0.0.1:{port + 10000}"
        self._env["PAR_DATA_DIR"] = str(data_dir)

    def _localised(self, text, block):
        def stand_in(found):
            address = found[1] or found[2]
            assert address in self._addresses, f"{block.place}: {address} is not a test's server"
            return found[0].replace(address, self._addresses[address])

        text = text.replace("http.server 7100", f"http.server {self._file_server}")
        return _ADDRESS.sub(stand_in, text).replace("~/.local/share/par", self._env["PAR_DATA_DIR"])

    def _start(self, script, block, output):
        # With a trap, bash outlives a signal until its command has ended.
        return subprocess.Popen(
            ["bash", "-euo", "pipefail", "-c", f"trap : TERM\n{self._localised(script, block)}"],
            cwd=self.folder,
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def _run(self, block):
        commands = block.commands()
        script = f"printf '{_NEXT}'\n".join(command for command, _ in commands)
        self._running.append(shell := self._start(script, block, subprocess.PIPE))
        printed = shell.communicate(timeout=150)[0].split(_NEXT)
        self._running.pop()
        as_told = bool(shell.returncode) == ("fails" in block.markers)
        assert as_told and len(printed) == len(commands), (
            f"{block.place}: exit status {shell.returncode} from\n"
            f"{commands[len(printed) - 1][0]}{printed[-1]}"
        )
        for (command, shown), output in zip(commands, printed, strict=True):
            assert not shown or matches(self._localised(shown, block), output), (
                f"{block.place}: {command}shows\n{shown}but printed\n{output}"
            )

    def _leave_running(self, block):
        if "par-supervisor serve" in block.text:
            self._stop_all()
            self._talk_to(self._ports.first, self.folder / ".data")
        log = self.folder / f".output-{len(self._running)}"
        with open(log, "w") as output:
            self._running.append(shell := self._start(block.text, block, output))
        awaited = block.markers["until"]

        def report():
            return f"{block.place}: it should go on, and print {awaited!r}\n{log.read_text()}"

        wait_until(lambda: shell.poll() is not None or awaited in log.read_text(), 120, report)
        assert shell.poll() is None, report()

    def _stop_all(self):
        while self._running:
            shell = self._running.pop()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGTERM)
            shell.wait(60)
