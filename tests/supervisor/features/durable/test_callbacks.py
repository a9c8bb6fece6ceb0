"""A run's callback_url, checked with the library of the Standard Webhooks project."""

import queue
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from standardwebhooks import Webhook, WebhookVerificationError

from par_supervisor.core.callback_hosts import CallbackHost
from tests.support import runs
from tests.support.durable import answer, deploy, done, output, set_flag
from tests.support.runs import bearer, start, try_start
from tests.support.supervisor import Supervisor, wait_until


class Receiver(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}/hook"
        self.status, self.requests = 204, queue.Queue()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def next(self):
        return self.requests.get(timeout=30)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        status, size = self.server.status, int(self.headers["content-length"])
        if len(body := self.rfile.read(size)) < size:
            return  # The supervisor was killed while it sent this.
        self.server.requests.put((self.path, dict(self.headers), body, status))
        self.send_response(status)
        self.send_header("location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    with Receiver() as receiver:
        flags = "--allow-callback", receiver.host, "--retry-delay", "0.05s"
        with Supervisor(tmp_path_factory.mktemp("callbacks"), *flags) as sup:
            deploy(sup, "shop")
            yield sup, receiver
        receiver.shutdown()


def webhook(sup, token=None):
    return Webhook(sup.http.get("/v1/callback-secret", headers=bearer(token)).json()["secret"])


def test_it_is_told_of_a_wait_and_of_the_end_with_its_callers_signature(scene):
    sup, receiver = scene
    token = sup.create_token("shopper")
    run = start(sup, "shop", "refund", token=token, callback_url=receiver.url)
    _, headers, body, _ = receiver.next()
    told = webhook(sup, token).verify(body, headers)
    assert (told["type"], told["data"]["id"]) == ("run.waiting", run)
    assert told["data"]["waiting_for"]["schema"] == {"type": "boolean"}
    with pytest.raises(WebhookVerificationError):
        webhook(sup).verify(body, headers)
    answer(sup, run, True).raise_for_status()
    _, headers, body, _ = receiver.next()
    told = webhook(sup, token).verify(body, headers)
    assert (told["type"], told["data"]["output"]["paid"]) == ("run.succeeded", True)


def test_a_revoked_token_is_told_nothing(scene):
    sup, receiver = scene
    token = sup.create_token("leaver")
    run = start(sup, "shop", "gated", {"flag": "gone"}, token=token, callback_url=receiver.url)
    wait_until(lambda: "during" in done(sup, run))
    sup.http.delete("/v1/tokens/leaver").raise_for_status()
    set_flag(sup, "shop", "gone")
    output(sup, run)
    wait_until(lambda: f"callback of {run} was dropped" in sup.output() or receiver.requests.queue)
    assert receiver.requests.empty()


def test_a_run_that_resumes_by_itself_is_told_only_once(scene):
    sup, receiver = scene
    runs.deploy(sup, "mortal", resume="auto")
    run = start(sup, "mortal", "die", {"gate": "died"}, callback_url=receiver.url)
    _, headers, body, _ = receiver.next()
    told = webhook(sup).verify(body, headers)
    assert (told["type"], told["data"]["id"], told["data"]["attempt"]) == (
        "run.interrupted",
        run,
        4,
    )


def test_it_is_retried_in_order_across_a_kill_and_no_redirect_is_followed(scene):
    sup, receiver = scene
    receiver.status, secret = 307, webhook(sup)
    run = start(sup, "shop", "nap", {"seconds": 0}, callback_url=receiver.url)
    output(sup, run)
    seen = [receiver.next(), receiver.next()]
    sup.restart(signal.SIGKILL)
    receiver.status = 200
    while sum(status == 200 for *_, status in seen) < 2:
        seen.append(receiver.next())
    assert {path for path, *_ in seen} == {"/hook"}
    told = [(secret.verify(body, h)["type"], h["webhook-id"]) for _, h, body, _ in seen]
    assert [kind for kind, _ in dict.fromkeys(told)] == ["run.waiting", "run.succeeded"]
    assert told[-2][0] == "run.waiting"


def test_only_allowed_hosts_are_called_also_for_a_stored_run(scene):
    sup, receiver = scene
    other_port = f"http://127.0.0.1:{sup.port}/"
    refusal = try_start(sup, "shop", "quick", callback_url=other_port)
    assert refusal.status_code == 422
    assert f"--allow-callback 127.0.0.1:{sup.port}" in refusal.text
    for url in ("", receiver.host, f"ftp://{receiver.host}", f"http://{receiver.host}@localhost/"):
        assert try_start(sup, "shop", "quick", callback_url=url).status_code == 422

    run = start(sup, "shop", "refund", callback_url=receiver.url)
    receiver.next()
    sup.flags = []
    sup.restart()
    answer(sup, run, True).raise_for_status()
    wait_until(lambda: "A run's callback was dropped" in sup.output())
    assert all(b"run.succeeded" not in body for _, _, body, _ in receiver.requests.queue)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("ab1.:[]-*/ ", max_size=12))
def test_an_entry_is_refused_or_reads_back_the_same(text):
    try:
        host = CallbackHost.parse(text)
    except ValueError as error:
        assert "HOST[:PORT]" in str(error)
    else:
        assert CallbackHost.parse(str(host)) == host
