import json
import subprocess

import pytest

from tests.support.supervisor import EXAMPLES, REPO, Supervisor

GRPCURL = REPO / ".venv-tools/bin/grpcurl"


@pytest.mark.heavy
def test_grpcurl_discovers_and_calls_an_example(tmp_path):
    assert GRPCURL.exists(), "Install it with: make tools"
    with Supervisor(tmp_path, "--packages", EXAMPLES / "word-count") as sup:

        def grpcurl(*arguments, data=None):
            options = ["-plaintext", *(["-d", json.dumps(data)] if data else [])]
            command = [GRPCURL, *options, sup.grpc_target, *arguments]
            return subprocess.check_output(command, text=True, timeout=60)

        assert {"par.v1.Agent", "lf.a2a.v1.A2AService"} <= set(grpcurl("list").split())
        assert "rpc SendMessage" in grpcurl("describe")
        about = json.loads(grpcurl("par.v1.Agent/Describe", data={"agent": "word-count"}))
        export = about["exports"][0]["name"]
        call = {"agent": "word-count", "export": export, "input_json": '{"text": "a b a"}'}
        reply = json.loads(grpcurl("par.v1.Agent/Invoke", data=call))
        assert json.loads(reply["output_json"]) == {"a": 2, "b": 1}

        message = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "a b a"}]}
        sent = {"tenant": "word-count", "message": message}
        task = json.loads(grpcurl("lf.a2a.v1.A2AService/SendMessage", data=sent))["task"]
        assert task["artifacts"][0]["parts"] == [{"data": {"a": 2, "b": 1}}]
