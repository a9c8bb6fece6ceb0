"""Clients and servers that stray from what the providers' own do."""

import base64
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.gateway import HI
from tests.support.model_server import Fail, Raw
from tests.support.supervisor import wait_until
from tests.worker.model.providers import events

pytestmark = pytest.mark.heavy


def failed_response(code, message):
    response = {"instructions": "a private prompt", "error": {"code": code, "message": message}}
    return events({"type": "response.failed", "response": response})


def test_requests_with_no_content_length_count_by_their_real_size(user, model):
    """.NET's and Spring's clients send JSON in chunks."""
    release, answers = threading.Event(), []
    model.script(default=lambda request: release.wait(60) and "late")
    body = json.dumps({"model": "scripted", "messages": HI}).encode()
    with ThreadPoolExecutor(8) as pool:
        for _ in range(8):
            chunks = iter([body])
            answers.append(pool.submit(user.request, "POST", "/chat/completions", content=chunks))
            wait_until(lambda: len(model.requests) == len(answers) or answers[-1].done())
        release.set()
    assert [answer.result().status_code for answer in answers] == [200] * 8


def test_a_failed_response_is_recorded_without_its_prompt(user, model):
    model.script(failed_response("server_error", "Try again."), "ok")
    assert user.chat("/responses", stream=True).status_code == 200
    assert user.calls()[1]["error"] == "the reply broke off (Try again.)"


def test_a_stream_that_says_the_prompt_is_too_long_is_passed_on_and_not_retried(user, model):
    model.script(default=failed_response("context_length_exceeded", "Too long."))
    assert "context_length_exceeded" in user.chat("/responses", stream=True).text
    assert len(model.requests) == 1


def test_a_calls_key_with_half_a_surrogate_pair_is_refused(user, model):
    """The store would refuse it, and with it the other calls of the same commit."""
    origin = base64.urlsafe_b64encode(json.dumps(["call", "\ud83d", "admin"]).encode()).decode()
    assert user.chat(headers={"x-api-key": f"{user.key}.{origin}"}).status_code == 401


@pytest.fixture(scope="module")
def with_query(deploy, shared_model):
    url = f"{shared_model.url}?version=1&key=real-key%2Bin-the-query"
    own = {"MODEL_ENDPOINTS": url, "MODEL_NAME": "one", "MODEL_API_KEYS": "real-key/with-a-slash"}
    return deploy(config={f"environment.{name}": value for name, value in own.items()})


@pytest.mark.parametrize(
    "step",
    [
        Fail(403, "The key real-key%2Bin-the-query is suspended"),
        Fail(403, "The key real-key+in-the-query is suspended"),
        Raw(r'{"error": "The key real-key\/with-a-slash is suspended"}', status=403),
    ],
)
def test_a_key_that_an_error_spells_otherwise_reaches_nobody(with_query, model, step):
    model.script(step)
    assert "The key [hidden] is suspended" in with_query.chat().text
    assert "The key [hidden] is suspended" in with_query.calls()[0]["error"]


def test_an_error_that_is_compressed_is_not_passed_on(user, model):
    """No key could be found in it."""
    model.script(Raw("packed", status=403, headers={"content-encoding": "gzip"}))
    answer = user.chat()
    assert answer.status_code == 403 and "packed" not in answer.text
