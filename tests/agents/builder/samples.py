"""What the scripted model says, and the folders that the tests share."""

import contextlib
import socket
import subprocess
import sys

from tests.support.supervisor import EXAMPLES, PortBlock, wait_until

SALES = "region,revenue\nnorth,100\nsouth,250\nwest,250\n"
SALES_SENTENCE = "analyse sales.csv and give the average revenue"
SALES_SPEC = {
    "name": "average-revenue",
    "description": "Gives the average revenue in sales.csv.",
    "kind": "python",
    "outputs": [{"name": "average", "type": "number"}],
    "files": ["sales.csv"],
    "runs_code": True,
}
# The model's own test agrees with its mistake, so only the real data can show it.
SALES_LOGIC = """\
import csv


def run() -> dict[str, float]:
    with open("sales.csv") as file:
        amounts = [float(row["Revenue"]) for row in csv.DictReader(file)]  # one per region
    return {"average": sum(amounts) / len(amounts)}
"""
SALES_TEST = """\
from logic import run


def test_average(tmp_path, monkeypatch):
    (tmp_path / "sales.csv").write_text("Revenue\\n1\\n3\\n")
    monkeypatch.chdir(tmp_path)
    assert run() == {"average": 2}
"""

INBOX_SENTENCE = "Check my inbox every hour and send me a summary"
INBOX_SPEC = {
    "name": "inbox-summary",
    "description": "Sends a summary of new mail.",
    "kind": "workflow",
    "inputs": [{"name": "to", "example": "made-up@example.com"}],
    "tools": ["list_mail", "send_mail"],
    "schedule": "0 * * * *",
}
_PERIOD = {"since": "{{ state.last_run }}", "until": "{{ run.started }}"}
_MAIL = {"to": "{{ input.to }}", "subject": "New mail", "body": "{{ steps.summary }}"}
INBOX_STEPS = [
    {"id": "fetch", "tool": "list_mail", "input": _PERIOD},
    {"id": "summary", "when": "steps.fetch", "instruction": "Summarise: {{ steps.fetch }}"},
    {"id": "send", "when": "steps.fetch", "tool": "send_mail", "input": _MAIL},
]


def coder_reply(logic, test):
    files = {"logic.py": logic, "test_logic.py": test}
    return {"plan": "", "artifacts": [{"filename": n, "code": code} for n, code in files.items()]}


def fix_reply(code, cause="the model's cause"):
    return {"fault": "code", "root_cause": cause, "suggested_fix": "the model's fix", "code": code}


def finished_run(sup, agent, export, given):
    run = sup.http.post("/v1/runs", json={"agent": agent, "export": export, "input": given}).json()

    def ended():
        now = sup.http.get(f"/v1/runs/{run['id']}").json()
        return now if now["finished_at"] else None

    return wait_until(ended)


@contextlib.contextmanager
def mail_server(folder):
    """The example's MCP server. Gives its URL."""
    ports = PortBlock()
    port = ports.first
    program = EXAMPLES / "inbox-summary/mail_server.py"
    command = [sys.executable, program, folder, str(port)]
    with contextlib.closing(ports), subprocess.Popen(command) as process:
        try:
            wait_until(lambda: _listens(port), 60)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
