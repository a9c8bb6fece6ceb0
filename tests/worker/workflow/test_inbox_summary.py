"""examples/inbox-summary under a real supervisor, with its MCP server and a scripted model."""

import contextlib
import json
import re
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from tests.support.model_server import Say
from tests.support.supervisor import EXAMPLES, PortBlock, Supervisor, read_events, wait_until

EXAMPLE = EXAMPLES / "inbox-summary"


class Mail:
    def __init__(self, folder, port):
        self.folder, self.port, self.url = folder, port, f"http://127.0.0.1:{port}/mcp"

    def is_up(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def receive(self, subject):
        (self.folder / "draft").write_text(f"About {subject}: {{{{ 7 * 7 }}}}")
        (self.folder / "draft").replace(self.folder / "inbox" / f"{subject}.txt")

    def sent(self):
        path = self.folder / "sent.jsonl"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


@pytest.fixture
def mail(tmp_path):
    with contextlib.closing(PortBlock()) as ports:
        box = Mail(tmp_path / "mail", ports.first)
        command = [sys.executable, EXAMPLE / "mail_server.py", box.folder, str(box.port)]
        with subprocess.Popen(command) as server:
            try:
                wait_until(box.is_up, 60)
                yield box
            finally:
                server.kill()


@pytest.fixture
def sup(tmp_path, mail, model):
    with Supervisor(tmp_path / "sup", env=model.env | {"MCP_SERVERS": mail.url}) as supervisor:
        yield supervisor


def edited_example(tmp_path, file, old, new):
    folder = shutil.copytree(EXAMPLE, tmp_path / "example")
    text = (folder / file).read_text()
    assert old in text
    (folder / file).write_text(text.replace(old, new))
    return folder


def start(sup, **options):
    body = {"agent": "inbox-summary", "export": "run", "input": {"to": "ada@example.com"}}
    return sup.http.post("/v1/runs", json=body | options).json()["id"]


def reaches(sup, id, state, step=None):
    def get():
        return sup.http.get(f"/v1/runs/{id}").json()

    def is_there():
        run = get()
        return run if run["state"] == state and (not step or run["pause"]["step"] == step) else None

    return wait_until(is_there, 60, get)


def resume(sup, id, **body):
    assert sup.http.post(f"/v1/runs/{id}/resume", json=body).is_success


def step_to(sup, id, *steps):
    """Lets a paused run do each of these steps but the last."""
    for step in steps[:-1]:
        reaches(sup, id, "paused", step)
        resume(sup, id)
    return reaches(sup, id, "paused", steps[-1])


def test_killed_between_two_steps_it_sends_the_summary_once(sup, mail, model, state_of):
    model.script("- Pay the invoice")
    mail.receive("invoice")
    mail.receive("lunch")
    sup.deploy(EXAMPLE)
    # Step mode holds the run between two steps, so that the kill lands exactly there.
    id = start(sup, step=True)
    step_to(sup, id, "fetch", "summary", "report", "send", "count")
    assert len(mail.sent()) == 1

    sup.restart(signal.SIGKILL)
    mail.receive("late")
    reaches(sup, id, "paused", "count")
    resume(sup, id, step=False)
    run = reaches(sup, id, "succeeded")

    summary = {"to": "ada@example.com", "subject": "New mail: 2", "body": "- Pay the invoice"}
    assert mail.sent() == [summary] and run["attempt"] == 2
    (request,) = model.requests
    assert "About invoice: {{ 7 * 7 }}" in request.text and run["usage"]["input_tokens"] > 0
    workspace = sup.workspace("inbox-summary")
    (report,) = workspace.glob("reports/*.md")
    assert report.read_text() == "# New mail: 2\n\n- Pay the invoice\n"
    assert state_of(workspace)["values"] == {"seen": 2}

    model.script("- Late news")
    reaches(sup, start(sup), "succeeded")
    assert re.findall(r"About (\w+)", model.requests[0].text) == ["late"]
    reaches(sup, start(sup), "succeeded")
    assert [message["subject"] for message in mail.sent()] == ["New mail: 2", "New mail: 1"]


@pytest.mark.heavy
def test_killed_during_a_step_it_waits_to_be_resumed(sup, mail, model, tmp_path):
    model.script(Say("lost", delay=600), "- Kept")
    mail.receive("invoice")
    sup.deploy(edited_example(tmp_path, "agent.yaml", "resume: auto", "resume: manual"))
    id = start(sup)
    wait_until(lambda: model.requests, 60)
    sup.restart(signal.SIGKILL)
    reaches(sup, id, "interrupted")
    assert mail.sent() == []
    resume(sup, id)
    reaches(sup, id, "succeeded")
    assert [message["body"] for message in mail.sent()] == ["- Kept"]
    events = read_events(sup.http.get(f"/v1/runs/{id}/events").text.split("\n"))
    started = [data["step"] for name, data in events if not name and data["type"] == "step_started"]
    assert started == ["fetch", "summary", "summary", "report", "send", "count"]


@pytest.mark.heavy
def test_on_its_schedule_each_message_is_in_one_summary(sup, mail, model, tmp_path):
    def summarise(request):
        if len(model.requests) < 4:  # While a run is under way.
            mail.receive(f"m{len(model.requests)}")
        return " ".join(re.findall(r"About (\w+)", request.text))

    model.script(default=summarise)
    mail.receive("m0")
    sup.deploy(edited_example(tmp_path, "agent.yaml", "0 8 * * *", "* * * * * *"))
    wait_until(lambda: len(mail.sent()) >= 4, 90, lambda: sup.logs("inbox-summary"))
    reaches(sup, start(sup), "succeeded")
    assert [message["body"] for message in mail.sent()] == ["m0", "m1", "m2", "m3"]
