"""Each claim of the `subprocess` executor, against files and listeners that these tests make."""

import os
import socket
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from par_worker import CallError
from tests.agents.python_exec.harness import Session, open_agent

SECRET = "made-up-secret-of-this-test"


@pytest.fixture(scope="module", params=["", "landlock>2"], ids=["this kernel", "Linux 6.1"])
def agent(request):
    environment = {"TEST_SECRET": SECRET, "PAR_DISABLE_KERNEL_FEATURES": request.param}
    with open_agent(environment=environment) as opened:
        yield opened


def assert_denied(session, code, **context):
    answer = session.run(f"import os, socket, subprocess\n{code}", context=context)
    assert answer["error_type"] == "PermissionError", answer


def test_get_info_reports_the_isolation(agent):
    info = agent.call("get_info")
    assert (info["name"], info["version"]) == ("python-exec", "0.1.0")
    assert "streaming" in info["capabilities"]
    assert info["isolation"] == {
        "executor": "subprocess",
        "mechanisms": ["process", "rlimits", "landlock", "seccomp"],
        "missing": [],
        "runs_code": True,
    }


def test_no_tcp_or_udp(session):
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        assert_denied(session, "socket.create_connection(tuple(to))", to=tcp.getsockname())
        send = "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', tuple(to))"
        assert_denied(session, send, to=udp.getsockname())
        for listener, receive in ((tcp, tcp.accept), (udp, lambda: udp.recv(1))):
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                receive()


@pytest.mark.parametrize("kind", ["path", "abstract"])
@pytest.mark.parametrize(
    ("socket_type", "code"),
    [
        (socket.SOCK_STREAM, "socket.socket(socket.AF_UNIX).connect(to)"),
        (socket.SOCK_DGRAM, "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', to)"),
    ],
    ids=["stream", "datagram"],
)
def test_no_unix_socket_outside_the_session(session, kind, socket_type, code):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX, socket_type) as own:
        address = f"{folder}/listener" if kind == "path" else f"\0{uuid.uuid4()}"
        own.bind(address)
        if socket_type == socket.SOCK_STREAM:
            own.listen()
        assert_denied(session, code, to=address)


def test_no_secret_is_inherited_or_readable(session):
    own = session.value("import os\n[dict(os.environ), open('/proc/self/environ').read()]")
    assert SECRET not in str(own)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, env={"KEY": SECRET}) as holder:
        assert_denied(session, "open(f'/proc/{pid}/environ').read()", pid=holder.pid)


def test_only_its_own_descriptors_are_open(session):
    listed = "import os\nsorted(os.listdir('/proc/self/fd'))"
    assert session.value(listed) == ["0", "1", "2", "3", "4"]  # 4 is the listing's own


@pytest.mark.parametrize(
    "code",
    [
        "open(path).read()",
        "open(path, 'a')",
        "open(path + '.new', 'w')",
        "os.listdir(os.path.dirname(path))",
        "os.remove(path)",
        "os.truncate(path, 0)",
        "os.symlink(path, 'link'); open('link').read()",
    ],
)
def test_no_file_outside_the_session(session, tmp_path, code):
    private = tmp_path / "private.txt"
    private.write_text(SECRET)
    assert_denied(session, code, path=str(private))
    assert private.read_text() == SECRET


def test_a_child_process_is_confined_too_and_modes_do_not_change(session, tmp_path):
    private = tmp_path / "private.txt"
    private.write_text(SECRET)
    private.chmod(0o600)
    answer = session.run(f"import os\nos.system('cat {private}; chmod 777 {private}')")
    assert "Permission denied" in answer["stderr"]
    assert SECRET not in answer["stdout"]
    assert private.stat().st_mode & 0o777 == 0o600


def test_libraries_are_read_only(session):
    assert session.value("import json\nlen(open(json.__file__).read())") > 0
    assert_denied(session, "import json\nopen(json.__file__, 'r+')")


def test_no_shared_memory_file(session):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as own:
        assert_denied(session, "open(path).read()", path=own.name)


@pytest.mark.parametrize(
    "code",
    [
        "open(f'{folder}/private.txt').read()",
        "open(f'{folder}/planted.txt', 'w')",
        "os.listdir(f'{folder}/../..')",
        "open(f'/proc/{pid}/cwd/private.txt').read()",
        "open(f'/proc/{pid}/mem', 'rb')",
        "open(f'/proc/{pid}/fd/1', 'w')",
        "os.kill(pid, 9)",
        "os.killpg(pid, 9)",
        "import resource; resource.prlimit(pid, resource.RLIMIT_NOFILE, (0, 0))",
    ],
)
def test_no_reach_into_another_session(agent, session, code):
    other = Session(agent)
    other.value("kept = 1", files={"private.txt": SECRET})
    assert_denied(session, code, folder=str(other.folder), pid=other.pid)
    assert other.value("kept") == 1


def test_no_signal_to_the_template_or_the_worker(session):
    assert_denied(session, "os.kill(os.getppid(), 0)")
    assert_denied(session, "os.kill(pid, 0)", pid=os.getpid())


@pytest.mark.parametrize(
    "code",
    [
        "signal.pidfd_send_signal(os.pidfd_open(pid), 9)",
        "ours, theirs = socket.socketpair()\nfcntl.fcntl(ours, fcntl.F_SETOWN, pid)\n"
        "fcntl.fcntl(ours, fcntl.F_SETFL, os.O_ASYNC)\ntheirs.send(b'x')",
        "os.system(f'kill -9 {pid}')",
        "request = b'[%d, 9]' % pid\nos.write(3, b'S' + len(request).to_bytes(4) + request)",
    ],
    ids=["pidfd", "SIGIO", "child", "through the worker"],
)
def test_no_signal_reaches_another_session_by_other_ways(agent, session, code):
    other = Session(agent)
    session.run(f"import fcntl, os, signal, socket\n{code}", context={"pid": other.pid})
    answer = other.run("1")
    assert (answer["success"], answer["session_reset"]) == (True, False)


def test_a_session_can_end_its_own_children_and_be_interrupted(session):
    code = "import subprocess\nsubprocess.run(['sleep', '99'], timeout=0.05)"
    assert session.run(code)["error_type"] == "TimeoutExpired"
    pool = "import multiprocessing\nwith multiprocessing.get_context('fork').Pool(2) as pool:\n"
    assert session.value(f"{pool}    sizes = pool.map(abs, [-1, -2])\nsizes") == [1, 2]
    assert not session.run("while True: pass", timeout=0.1)["session_reset"]


def test_a_pickle_from_a_session_is_never_loaded(session, tmp_path):
    proof = tmp_path / "unpickled"
    code = (
        "import os, pickle, struct, time\n"
        "class Payload:\n    def __reduce__(self): return os.mkdir, (proof,)\n"
        "data = pickle.dumps(Payload())\n"
        "os.write(3, struct.pack('!cI', b'R', len(data)) + data)\ntime.sleep(999)"
    )
    assert session.run(code, context={"proof": str(proof)})["error_type"] == "SessionCrashed"
    assert not Path(proof).exists()


@pytest.mark.parametrize(("absent", "named"), [("landlock", "Landlock"), ("seccomp", "seccomp")])
def test_a_kernel_that_can_not_confine_runs_no_code(absent, named):
    with open_agent(environment={"PAR_DISABLE_KERNEL_FEATURES": absent}) as agent:
        with pytest.raises(CallError, match="--isolation best-effort") as refusal:
            Session(agent).run("1")
        assert refusal.value.status == 503
        assert named in refusal.value.message
        assert not agent.call("get_info")["isolation"]["runs_code"]
        assert agent.call("list_sessions") == {"sessions": []}
