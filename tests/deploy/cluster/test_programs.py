"""The keys for existing projects, in a pod."""

import pytest

from tests.deploy import programs

pytestmark = pytest.mark.cluster


def test_a_command_with_a_setup_a_port_and_a_mount(site):
    cluster = site.cluster
    storage = {"accessModes": ["ReadOnlyMany"], "resources": {"requests": {"storage": "1Mi"}}}
    cluster.create("PersistentVolumeClaim", "library", spec=storage)
    (library := site.kubelet.folder / "claims/library").mkdir(parents=True)
    (library / "a.txt").write_text("mounted")
    package = site.publish(programs.SERVER_MANIFEST, programs.SERVER)
    mounts = [{"name": "docs", "claimName": "library"}]
    cluster.create("Agent", "program", spec={"package": package, "mounts": mounts})
    site.wait_for("agents", "program")
    with site.client("program") as client:
        assert client.post("/agents/program/exports/look", json={}).json() == programs.SEEN
    (container,) = site.pods("program")[0]["spec"]["containers"]
    assert container["resources"]["limits"]["memory"] == "2432Mi"

    cluster.patch("agents", "program", spec={"config": {"mounts.more": "/etc"}})
    assert "spec.mounts" in site.wait_for("agents", "program", "InvalidConfig")
    missing = programs.SERVER_MANIFEST.replace("setup: python", "setup: no-such-tool")
    spec = {"package": site.publish(missing, programs.SERVER), "config": None}
    cluster.patch("agents", "program", spec=spec)
    assert "no-such-tool: not found" in site.wait_for("agents", "program", "UpgradeFailed")
    cluster.delete("agents", "program")


def test_an_mcp_server(site):
    package = site.publish(programs.TOOLS_MANIFEST, programs.TOOLS)
    site.cluster.create("Agent", "tools", spec={"package": package})
    site.wait_for("agents", "tools")
    with site.client("tools") as client:
        assert client.post("/agents/tools/exports/add", json={"a": 1, "b": 2}).json() == {"sum": 3}
    site.cluster.delete("agents", "tools")
