"""`logs` with no name, which is how a container's log driver gets agents' output."""

import subprocess

import pytest

from tests.support.supervisor import BIN, Supervisor, wait_until, write_agent

pytestmark = pytest.mark.deploy


def test_it_follows_every_agent_and_later_ones_until_the_supervisor_ends(tmp_path):
    def deploy(name):
        manifest = f"name: {name}\nversion: 1.0.0\nexports: [{{name: say, handler: 'main:say'}}]"
        main = "print('imported')\ndef say(text: str) -> None:\n    print(text)"
        sup.deploy(write_agent(tmp_path / name, manifest, main))

    def shown():
        lines = (tmp_path / "out").read_text().splitlines()
        return [(line.split()[0], line.split()[-1]) for line in lines]

    with Supervisor(tmp_path) as sup, open(tmp_path / "out", "w") as out:
        deploy("first")
        follower = subprocess.Popen([BIN / "par-supervisor", "logs", "-f"], env=sup.env, stdout=out)
        try:
            wait_until(lambda: ("first", "imported") in shown())
            deploy("second")
            wait_until(lambda: ("second", "imported") in shown())
            assert {line.split()[0] for line in sup.cli("logs").stdout.splitlines()} == {
                "first",
                "second",
            }
            sup.http.delete("/v1/agents/second")
            sup.result("first", "say", {"text": "later"})
            wait_until(lambda: ("first", "later") in shown())
            assert shown().count(("first", "imported")) == 1
            sup.stop()
            assert follower.wait(30) == 1
        finally:
            follower.kill()
            follower.wait()
