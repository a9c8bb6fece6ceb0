"""Model calls as spans, under a supervisor that is not root."""

import os
import sys
import tempfile

import pytest

from tests.support import as_nobody
from tests.support.gateway import write_user
from tests.support.model_server import Fail, Say
from tests.support.observed import TraceCollector
from tests.support.supervisor import BIN, Supervisor, wait_until

pytestmark = pytest.mark.heavy


def test_each_attempt_is_a_span_of_its_call_or_a_trace_of_its_own(model, tmp_path):
    model.script(Fail(500, "private", retry_after=0), default=Say("private", usage=(11, 7)))
    command = [str(BIN / "par-supervisor")]
    with tempfile.TemporaryDirectory() as home, TraceCollector() as collector:
        if os.getuid() == 0:
            os.chown(home, as_nobody.NOBODY, as_nobody.NOBODY)
            command = [sys.executable, as_nobody.__file__, *command]
        traced = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "20"}
        with Supervisor(home, command=command, env=model.env | traced) as sup:
            sup.deploy(write_user(tmp_path, "user", "network: false"))
            for own_key in (False, True):
                assert sup.result("user", "post", {"own_key": own_key})["statuses"] == [200]
            assert sup.result("user", "ask") == ["private"]
            wait_until(lambda: len(collector.spans) >= 7, message=lambda: collector.spans)
    spans = sorted(collector.spans, key=lambda span: span.start)
    post, _, ask = (span for span in spans if span.name.startswith("user/"))
    failed, *answered = chats = [span for span in spans if span.name == "chat scripted"]
    assert [span.parent for span in chats] == [post.id, post.id, "", ask.id]
    assert failed.failed and failed.attributes["error.type"] == "500"
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "scripted",
        "gen_ai.usage.input_tokens": 11,
        "gen_ai.usage.output_tokens": 7,
        "par.agent": "user",
    }
    assert all(expected.items() <= span.attributes.items() for span in answered)
    assert "private" not in repr(spans)
