"""--packages and --trust-key."""

import base64
import contextlib
import hashlib
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from apkg_tools.package.build import build_package
from apkg_tools.package.signing import generate_keys
from tests.supervisor.agents.scene import BROKEN, Probe, assert_no_fault, write_probe
from tests.support.supervisor import Supervisor, wait_until

PASSWORD = "very-private"


class Site(SimpleHTTPRequestHandler):
    def do_GET(self):
        expected = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()
        if "locked" in self.path and self.headers["authorization"] != expected:
            self.send_error(401)
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Site, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def build(into, name, version, at_import="", key=None):
    into.mkdir(exist_ok=True)
    source = write_probe(into.parent / "src" / f"{name}-{version}", name, version, at_import)
    return build_package(source, into, key)


def versions(sup):
    statuses = sup.http.get("/v1/agents").json()["agents"]
    return {s["name"]: s["version"] for s in statuses if s["state"] == "running"}


def wait_for_version(sup, name, version):
    wait_until(lambda: versions(sup).get(name) == version, message=sup.output)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("sources")


@pytest.fixture(scope="module")
def sup(home):
    site = home / "site"
    build(site, "published", "2")
    build(home / "drop", "published", "1")
    build(site, "locked", "1")
    build(site, "swapped", "1").write_bytes(build(home / "other", "swapped", "2").read_bytes())
    build(site, "unchecked", "1").with_suffix(".apkg.sha256").unlink()
    pinned = build(site, "pinned", "1")
    pinned.with_suffix(".apkg.sha256").unlink()
    checksum = hashlib.sha256(pinned.read_bytes()).hexdigest()
    (home / "current.apkg").symlink_to(build(home / "other", "linked", "1"))
    write_probe(home / "folder", "folder", "1")
    (write_probe(home / "par", "around-the-data") / ".apkgignore").write_text("supervisor.log")
    with serving(site) as host:
        sources = [
            *(f"http://{host}/{name}.apkg" for name in ("published-2", "swapped-1", "unchecked-1")),
            f"http://{host}/pinned-1.apkg#sha256={checksum}",
            f"http://me:{PASSWORD}@{host}/locked-1.apkg",
            f"http://me:{PASSWORD}@{host}/missing.apkg?token={PASSWORD}",
            *(home / name for name in ("drop", "current.apkg", "folder", "par")),
        ]
        with Supervisor(home / "par", *(f"--packages={source}" for source in sources)) as started:
            yield started
    assert_no_fault(started)


def test_a_url_is_checked_against_its_sha256(sup):
    deployed = versions(sup)
    assert {"published", "pinned", "locked"} <= deployed.keys()
    assert not {"swapped", "unchecked"} & deployed.keys()
    assert "swapped-1.apkg has the SHA-256" in sup.output()
    assert "add #sha256=HEX" in sup.output()
    assert PASSWORD not in sup.output()


def test_the_data_folder_is_never_packed(sup):
    assert "around-the-data" not in versions(sup)
    assert sup.output().count("The data folder is inside it") == 1


def test_a_watched_folder_deploys_its_highest_version_and_respects_a_rollback(sup, home):
    agent, drop = Probe(sup, "dropped"), home / "drop"
    build(drop, "dropped", "9")
    wait_for_version(sup, "dropped", "9")
    newest = build(drop, "dropped", "10")
    wait_for_version(sup, "dropped", "10")

    whole = newest.read_bytes()
    newest.write_bytes(whole[:100])  # As while it is copied again.
    wait_until(lambda: f"Skipped {newest}" in sup.output())
    build(drop, "marker", "1")
    wait_for_version(sup, "marker", "1")
    assert agent.result()["version"] == "10"

    agent.act("rollback")
    newest.write_bytes(whole)
    build(drop, "marker", "2")
    wait_for_version(sup, "marker", "2")
    assert agent.result()["version"] == "9"
    assert versions(sup)["published"] == "2"  # The folder's older one never beats the URL's.


def test_a_broken_version_in_a_watched_folder_is_tried_once(sup, home):
    agent, drop = Probe(sup, "fragile"), home / "drop"
    build(drop, "fragile", "1")
    wait_for_version(sup, "fragile", "1")
    build(drop, "fragile", "2", BROKEN)
    wait_until(lambda: agent.status["last_error"])
    build(drop, "bystander", "1")
    wait_for_version(sup, "bystander", "1")
    assert agent.result()["version"] == "1"
    assert agent.logs.count("Version 2 did not start") == 1


def test_a_swapped_link_and_a_replaced_agent_folder_are_followed(sup, home):
    for version in "23":
        (home / "next").symlink_to(build(home / "other", "linked", version))
        (home / "next").replace(home / "current.apkg")
        (home / "folder").rename(home / f"before-{version}")
        write_probe(home / "folder", "folder", version)
        wait_for_version(sup, "linked", version)
        wait_for_version(sup, "folder", version)


@pytest.mark.heavy
def test_a_stalled_download_does_not_hold_up_a_stop(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/agent.apkg"
        sup = Supervisor(tmp_path, "--packages", url)
        with contextlib.ExitStack() as stack:
            stack.push(sup)
            sup.launch()
            silent.settimeout(60)
            stack.enter_context(silent.accept()[0])
            sup.process.terminate()
            assert sup.process.wait(30) == 0


@pytest.mark.heavy
def test_with_a_trusted_key_only_packages_that_it_signed_deploy(tmp_path):
    (ours, trusted), (theirs, _) = (generate_keys(tmp_path / name) for name in ("ours", "theirs"))
    built, drop = tmp_path / "built", tmp_path / "drop"
    with Supervisor(tmp_path / "par") as sup:
        agent = Probe(sup, "signed").deploy("1")
        build(drop, "unsigned", "1")
        build(drop, "dropped", "1", key=ours)
        sup.flags += ["--trust-key", str(trusted), "--packages", str(drop)]
        sup.restart()
        assert versions(sup) == {"signed": "1", "dropped": "1"}
        for key in (None, theirs):
            reply = sup.try_deploy(build(built, "signed", "2", key=key))
            assert reply.status_code == 422
            assert "sign" in reply.json()["error"]["message"]
        sup.deploy(build(built, "signed", "3", key=ours))
        assert agent.try_to("rollback").status_code == 422  # Version 1 is unsigned.
        sup.deploy(build(built, "signed", "4", key=ours))
        assert agent.act("rollback")["version"] == "3"
