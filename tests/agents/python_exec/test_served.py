"""python-exec as users meet it: behind a real supervisor."""

import base64
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from par_worker.protos import python_agent_pb2 as pb
from par_worker.protos.python_agent_pb2_grpc import PythonAgentStub
from tests.agents.python_exec.harness import PNG, is_gone
from tests.support.supervisor import Supervisor, wait_until, write_agent

CSV = "region,sales\nnorth,1\nsouth,2\nnorth,4\n"
GROUP = (
    "import pandas as pd\n"
    "totals = pd.read_csv('sales.csv').groupby('region')['sales'].sum()\ntotals.to_dict()"
)
PLOT = "totals.plot.bar()"
TOTALS = {"north": 5, "south": 2}
ROUTE = [("par-agent", "python-exec")]

ANALYST = """
name: analyst
version: 1.0.0
calls: [python-exec]
exports: [{name: run, handler: "main:run"}]
"""
ANALYST_CODE = """
from par_worker import Context

async def run(request: dict, ctx: Context):
    return await ctx.call("python-exec", "execute", request)
"""


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with Supervisor(folder, bundled="python-exec") as supervisor:
        supervisor.deploy(write_agent(folder / "analyst", ANALYST, ANALYST_CODE))
        yield supervisor


@pytest.fixture
def stub(sup):
    with grpc.insecure_channel(sup.grpc_target) as channel:
        yield PythonAgentStub(channel)


def execute(sup, code, *, through=("python-exec", "execute"), token=None, **fields):
    response = sup.call(*through, {"code": code, **fields}, token=token)
    assert response.status_code == 200, response.text
    return response.json()


BOTH_WAYS = pytest.mark.parametrize(
    "through", [("python-exec", "execute"), ("analyst", "run")], ids=["HTTP", "another agent"]
)


@BOTH_WAYS
def test_upload_group_and_plot(sup, through):
    grouped = execute(sup, GROUP, through=through, session_id="csv", files={"sales.csv": CSV})
    assert (grouped["result"], grouped["tier"]) == (TOTALS, "medium")
    (image,) = execute(sup, PLOT, through=through, session_id="csv")["images"]
    assert image["mime_type"] == "image/png"
    assert base64.b64decode(image["base64"]).startswith(PNG)


def test_upload_group_and_plot_over_grpc(stub):
    request = pb.ExecuteRequest(code=GROUP, session_id="rpc", files={"sales.csv": CSV.encode()})
    assert json.loads(stub.Execute(request, metadata=ROUTE).result_json) == TOTALS
    request = pb.ExecuteRequest(code=f"print('drawing', end='')\n{PLOT}", session_id="rpc")
    text, image, last = stub.ExecuteStream(request, metadata=ROUTE)
    assert text.stdout == "drawing"
    assert image.image.data.startswith(PNG)
    assert list(last.result.images) == [image.image]
    state = stub.GetSessionState(pb.SessionRequest(session_id="rpc"), metadata=ROUTE)
    assert (state.variables["totals"].type, state.files["sales.csv"]) == ("Series", len(CSV))
    assert stub.CloseSession(pb.SessionRequest(session_id="rpc"), metadata=ROUTE).closed


def test_http_and_grpc_share_their_sessions(sup, stub):
    token = sup.create_token("both", agents=["python-exec"])
    execute(sup, "shared = 2**53", token=token)
    request = pb.ExecuteRequest(code="shared + n", context_json='{"n": 1}')
    answer = stub.Execute(request, metadata=[*ROUTE, ("authorization", f"Bearer {token}")])
    assert answer.result_json == str(2**53 + 1)
    assert stub.Execute(request, metadata=ROUTE).error_type == "NameError"


def test_grpc_errors_have_their_status(stub):
    with pytest.raises(grpc.RpcError, match="tier") as invalid:
        stub.Execute(pb.ExecuteRequest(code="1", tier="huge"), metadata=ROUTE)
    assert invalid.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    with pytest.raises(grpc.RpcError) as missing:
        stub.GetSessionState(pb.SessionRequest(session_id="unknown"), metadata=ROUTE)
    assert missing.value.code() == grpc.StatusCode.NOT_FOUND


@BOTH_WAYS
def test_two_tokens_each_have_their_own_default_session(sup, through):
    ann, bob = (sup.create_token(f"{name}-{through[0]}", agents=[through[0]]) for name in "ab")
    execute(sup, "owner = 'ann'", through=through, token=ann)
    assert execute(sup, "owner", through=through, token=bob)["error_type"] == "NameError"
    assert execute(sup, "owner", through=through, token=ann)["result"] == "ann"


def test_streaming_and_health(sup):
    before = sup.http.get("/agents/python-exec/health").json()
    request = {"code": "print('a', end='')\n1", "session_id": "stream"}
    text, result = sup.stream("python-exec", "execute_stream", request)
    assert (text, result["type"]) == ({"type": "stdout", "text": "a"}, "result")
    after = sup.http.get("/agents/python-exec/health").json()
    assert after == {"status": "healthy", "sessions": before["sessions"] + 1}


def test_twenty_sessions_made_at_once(sup):
    with ThreadPoolExecutor(20) as threads:
        answers = threads.map(lambda n: execute(sup, str(n), session_id=f"many-{n}"), range(20))
    assert [answer["result"] for answer in answers] == list(range(20))


def test_a_session_is_confined_more_tightly_than_its_worker(sup):
    planted = sup.workspace("python-exec") / "planted.txt"
    planted.write_text("the worker may read this")
    assert execute(sup, f"open({str(planted)!r})")["error_type"] == "PermissionError"
    files = {"test_it.py": "def test_it(tmp_path): pass"}
    assert execute(sup, "import pytest\nint(pytest.main([]))", files=files)["result"] == 0


@pytest.mark.parametrize(
    ("hog", "error_type"),
    [
        ("held = []\nwhile True: held.append(b'x' * (1 << 20))", "MemoryError"),
        ("import os, time\nfor _ in range(8): os.fork()\ntime.sleep(999)", "ProcessLimitError"),
    ],
)
def test_a_session_past_its_limits_spares_the_worker_and_the_others(sup, hog, error_type):
    execute(sup, "kept = 1", session_id="bystander")
    restarts = sup.status("python-exec")["restarts"]
    assert execute(sup, hog, session_id="hog")["error_type"] == error_type
    assert execute(sup, "kept", session_id="bystander")["result"] == 1
    assert sup.status("python-exec")["restarts"] == restarts


def test_a_worker_that_dies_takes_its_sessions_and_the_next_answer_says_so(sup):
    pid = execute(sup, "import os; os.getpid()", session_id="doomed")["result"]
    (worker,) = sup.status("python-exec")["workers"]
    os.kill(worker["pid"], signal.SIGKILL)
    wait_until(lambda: is_gone(pid))
    wait_until(lambda: sup.call("python-exec", "get_info", {}).status_code == 200)
    assert execute(sup, "1", session_id="doomed")["session_reset"]


@pytest.mark.heavy
def test_an_older_kernel_still_runs_code_confined(tmp_path):
    older = {"PAR_DISABLE_KERNEL_FEATURES": "landlock>3"}
    with Supervisor(tmp_path, bundled="python-exec", env=older) as sup:
        assert sup.result("python-exec", "get_info")["isolation"]["missing"] == []
        other = execute(sup, "import os; os.getpid()", session_id="other")["result"]
        assert execute(sup, f"import os; os.kill({other}, 9)")["error_type"] == "PermissionError"
        child = "import subprocess\nsubprocess.run(['sleep', '99'], timeout=0.05)"
        assert execute(sup, child)["error_type"] == "TimeoutExpired"
        assert not execute(sup, "while True: pass", timeout=0.2)["session_reset"]
        assert execute(sup, GROUP, files={"sales.csv": CSV})["result"] == TOTALS
        sup.result("python-exec", "close_session", {"session_id": "other"})
        assert is_gone(other)


@pytest.mark.heavy
def test_the_operator_adds_a_package_and_a_policy(tmp_path):
    with Supervisor(tmp_path, bundled="python-exec") as sup:
        assert execute(sup, "import tabulate")["error_type"] == "ModuleNotFoundError"
        changes = ("dependencies=tabulate", "settings.restricted_imports=socket,ctypes")
        assert sup.cli("config", "set", "python-exec", *changes).returncode == 0
        answer = execute(sup, "import pandas, tabulate\ntabulate.tabulate([[1]], tablefmt='plain')")
        assert (answer["result"], answer["session_reset"]) == ("1", True)
        assert execute(sup, "import ctypes")["error_type"] == "RestrictedImportError"
