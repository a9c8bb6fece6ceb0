"""Two agents that between them use every key for running an existing project, with no download."""

import sys

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

SERVER_MANIFEST = f"""
name: program
version: 1.0.0
python: "{_PYTHON}"
setup: python -c 'print(6 * 7)' > made.txt
command: [python, main.py]
port: 8000
health: /ready
workdir: package
exports: [{{name: look, path: /look}}]
"""
SERVER = """
import json, os
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.path == "/ready" else 404)
        self.end_headers()

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        docs = Path(os.environ["PAR_MOUNT_DOCS"])
        seen = {"made": Path("made.txt").read_text(), "docs": (docs / "a.txt").read_text()}
        try:
            (docs / "b.txt").touch()
        except OSError:
            seen["read_only"] = True
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(seen).encode())

HTTPServer(("0.0.0.0", 8000), Handler).serve_forever()  # The supervisor has this port too.
"""
SEEN = {"made": "42\n", "docs": "mounted", "read_only": True}

TOOLS_MANIFEST = "name: tools\nversion: 1.0.0\nmcp_server: [python, main.py]\n"
TOOLS = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("tools")

@server.tool()
def add(a: int, b: int) -> dict[str, int]:
    return {"sum": a + b}

server.run()
"""
