"""The gateway's process: its start, its crash, and the supervisor's end."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.support.gateway import GatewayUser, gateway_processes, write_user
from tests.support.model_server import Say
from tests.support.supervisor import Supervisor, wait_until


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def own(model, tmp_path):
    with Supervisor(tmp_path / "supervisor", env=model.env) as supervisor:
        supervisor.deploy(write_user(tmp_path, "user", "budget: {tokens_per_day: 1000}"))
        yield supervisor


@pytest.fixture
def stall():
    release = threading.Event()
    yield lambda request: release.wait(60) and "late"
    release.set()


@pytest.mark.heavy
def test_it_starts_when_needed_and_a_crash_forgets_nothing(own, model, stall):
    user = GatewayUser(own, "user")
    assert gateway_processes(own) == []
    model.script(Say("x", usage=(10, 20)), stall, Say("x", usage=(1, 2)))
    assert user.chat().status_code == 200
    with ThreadPoolExecutor(1) as pool:
        cut_off = pool.submit(user.chat, max_tokens=300)
        wait_until(lambda: len(model.requests) == 2)
        gateway_processes(own)[0].kill()
        assert isinstance(cut_off.exception(), httpx.TransportError)
    assert user.chat().status_code == 200  # At the same address, with the same key.
    lost = user.calls()[1]
    assert (lost["status"], lost["error"]) == (502, "the gateway ended")
    assert user.tokens() == (11 + lost["usage"]["input_tokens"], 22)
    assert user.today()["held_tokens"] == 300
    wait_until(lambda: "The model gateway was killed by SIGKILL" in own.output())


@pytest.mark.heavy
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_the_supervisors_end_leaves_no_process_and_keeps_the_spend(own, model, stall, number):
    user = GatewayUser(own, "user")
    model.script(Say("x", usage=(100, 200)), stall)
    user.chat()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(user.chat, max_tokens=300)
        wait_until(lambda: len(model.requests) == 2)
        (gateway,) = gateway_processes(own)
        user.calls()  # Its answer waits for what is yet to be stored.
        own.restart(number)
    wait_until(lambda: has_ended(gateway))
    today = user.today()
    assert today["output_tokens"] == 200 and user.calls()[-1]["status"] == 200
    # The request in flight: all that it held after a kill, and otherwise its prompt.
    assert today["held_tokens"] > 300 if number == signal.SIGKILL else today["input_tokens"] > 100
    assert "Traceback" not in own.output()


@pytest.mark.heavy
def test_a_backup_keeps_the_spend_and_the_calls(own, model, tmp_path):
    model.script(Say("x", usage=(900, 100)))
    GatewayUser(own, "user").chat()
    assert own.cli("backup", tmp_path / "backup.tgz").returncode == 0
    restored = Supervisor(tmp_path / "restored", env=model.env)
    done = restored.cli("restore", tmp_path / "backup.tgz")
    assert done.returncode == 0, done.stderr
    with restored:
        user = GatewayUser(restored, "user")
        assert user.chat().status_code == 429
        assert [call["status"] for call in user.calls()] == [429, 200]
