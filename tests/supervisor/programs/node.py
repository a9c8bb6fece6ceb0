"""Packages of the Node server in `node_agent/`."""

from pathlib import Path

import yaml

from tests.support.supervisor import write_agent

SERVER = (Path(__file__).parent / "node_agent" / "server.js").read_text()
ROUTES = "echo about record wait reply count forever call connect read write grow spin exit status"
EXPORTS = [
    *({"name": name, "path": f"/{name}"} for name in ROUTES.split()),
    {"name": "secret", "path": "/secret", "internal": True},
]


def node_agent(folder, name, files=None, **keys):
    manifest = {"name": name, "version": "1", "command": ["node", "server.js"], "exports": EXPORTS}
    files = {"server.js": SERVER, **(files or {})}
    return write_agent(Path(folder, name), yaml.safe_dump(manifest | keys), files=files)
