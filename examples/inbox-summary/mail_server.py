"""An MCP server over a folder, to try the example with.

    python mail_server.py FOLDER [PORT]

Each FOLDER/inbox/*.txt is a message, received when the file was last changed. What is sent goes
to FOLDER/sent.jsonl.
"""

import json
import sys
from datetime import UTC, datetime
from pathlib import Path

from mcp.server.mcpserver import MCPServer


def mail_server(folder: Path) -> MCPServer:
    server = MCPServer("mail", log_level="WARNING")
    (folder / "inbox").mkdir(parents=True, exist_ok=True)

    @server.tool()
    def list_mail(since: datetime, until: datetime) -> list[dict[str, str]]:
        """The messages received at or after `since`, and before `until`."""
        return [
            {"subject": path.stem, "body": path.read_text()}
            for path in sorted(folder.glob("inbox/*.txt"))
            if since <= datetime.fromtimestamp(path.stat().st_mtime, UTC) < until
        ]

    @server.tool()
    def send_mail(to: str, subject: str, body: str) -> str:
        """Send a message."""
        with open(folder / "sent.jsonl", "a") as sent:
            sent.write(json.dumps({"to": to, "subject": subject, "body": body}) + "\n")
        return f"Sent to {to}."

    return server


if __name__ == "__main__":
    port = int(sys.argv[2]) if len(sys.argv) > 2 else 9000
    mail_server(Path(sys.argv[1])).run("streamable-http", host="127.0.0.1", port=port)
