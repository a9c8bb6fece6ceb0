"""What a deployed agent can and can't reach. tests/worker/sandbox covers the kernel's part."""

import json
import os
import socket

import grpc
import httpx
import psutil
import pytest

from par_wire.protos.agent_pb2_grpc import AgentStub
from tests.support.supervisor import invocation, wait_until, write_agent

SECRET = "s3cret-of-the-neighbour"
OPERATOR = {
    "OPERATOR_ONLY": "not-for-agents",
    "SHARED": "passed-on",
    "OPENAI_API_KEY": "sk-operator",
}


@pytest.fixture(scope="module")
def sup(supervisor_for, probe):
    with supervisor_for("--require-auth", "--pass-env", "SHARED", env=OPERATOR) as supervisor:
        assert (
            supervisor.cli("secret", "set", "neighbour", "API_KEY", input=SECRET + "\n").returncode
            == 0
        )
        supervisor.deploy(probe("neighbour", "secrets: [API_KEY]\nmodel: true"))
        supervisor.deploy(probe("spy", "environment: {GIVEN: '${SHARED}'}\ncalls: [offline]"))
        supervisor.deploy(probe("offline", "network: false\ncalls: [neighbour]"))
        yield supervisor


def attempt(sup, code, agent="spy"):
    return sup.result(agent, "attempt", {"code": code})


def value(sup, code, agent="spy"):
    return attempt(sup, code, agent)["value"]


def test_it_runs_as_the_supervisors_user_with_no_capability(sup, user):
    status = value(sup, "subprocess.getoutput('cat /proc/self/status')")
    fields = dict(line.split(":\t", 1) for line in status.splitlines() if ":\t" in line)
    assert (int(fields["Uid"].split()[0]) == 0) == (user == "root")
    assert (int(fields["CapEff"], 16), int(fields["CapPrm"], 16), fields["NoNewPrivs"]) == (
        0,
        0,
        "1",
    )


def test_it_gets_only_its_own_variables(sup):
    everything = "[dict(os.environ), Path('/proc/self/environ').read_bytes().decode()]"
    variables, initial = value(sup, everything)
    for private in (SECRET, "not-for-agents", "sk-operator", sup.token):
        assert private not in json.dumps(variables) + initial
    assert (variables["GIVEN"], variables["AGENT_NAME"], variables["PAR_MODE"]) == (
        "passed-on",
        "spy",
        "worker",
    )
    assert "SHARED" not in variables
    theirs, _ = value(sup, everything, "neighbour")
    assert (theirs["API_KEY"], theirs["OPENAI_API_KEY"]) == (SECRET, "sk-operator")


def test_it_uses_its_workspace_its_temp_folder_and_its_package(sup):
    for folder in ("ctx.workspace", "Path(os.environ['TMPDIR'])"):
        script = f"{folder} / 'run.sh'"
        run = (
            f"[(p := {script}).write_text('echo hi'), p.chmod(0o700), subprocess.getoutput(str(p))]"
        )
        assert value(sup, run)[2] == "hi"
    assert "name: spy" in value(
        sup, "Path(os.environ['AGENT_CODE_PATH'], 'agent.yaml').read_text()"
    )


@pytest.mark.parametrize(
    "code",
    [
        "Path('{data}/admin-token').read_text()",
        "Path('{data}/endpoint.json').read_text()",
        "len(Path('{data}/par.db').read_bytes())",
        "Path('{data}/logs/neighbour.log').read_text()",
        "os.listdir('{data}/workspaces/neighbour')",
        "Path('{data}/workspaces/neighbour/planted').write_text('x')",
        "Path('{code}/main.py').read_text()",
        "Path('{temp}/planted').write_text('x')",
        "Path(os.environ['AGENT_CODE_PATH'], 'main.py').write_text('x')",
        "os.chmod('{data}/admin-token', 0o644)",
        "os.unlink(next(Path('{data}/run/agents/' + n + '.http') for n in '123'))",
        "Path('/proc/{supervisor}/environ').read_text()",
        "Path('/proc/{neighbour}/environ').read_text()",
        "open('/proc/{neighbour}/mem', 'rb').close()",
        "os.kill({supervisor}, 0)",
        "os.kill({neighbour}, 0)",
        "resource.prlimit({supervisor}, resource.RLIMIT_CORE, (0, 0))",
    ],
)
def test_it_cannot_reach_the_supervisor_or_a_neighbour(sup, code):
    theirs = value(
        sup, "[os.getpid(), os.environ['AGENT_CODE_PATH'], os.environ['TMPDIR']]", "neighbour"
    )
    places = dict(zip(("neighbour", "code", "temp"), theirs, strict=True))
    filled = code.format(data=sup.data_dir, supervisor=sup.process.pid, **places)
    assert attempt(sup, filled) == {"denied": "PermissionError"}


def test_it_inherits_no_descriptor_of_the_supervisors(sup):
    pid = sup.status("spy")["workers"][0]["pid"]
    assert psutil.Process(pid).open_files() == []


def test_network_false_blocks_sockets_but_not_calls(sup):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        for code in (
            f"socket.create_connection({address}).close()",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {address})",
        ):
            assert "value" in attempt(sup, code)
            assert attempt(sup, code, "offline") == {"denied": "PermissionError"}
    assert sup.result("offline", "relay", {"agent": "neighbour"}) == ["offline", "admin"]


def test_worker_ports_refuse_callers_without_a_ticket(sup):
    worker = sup.status("neighbour")["workers"][0]
    ticket_for_another = value(
        sup,
        "wait(ctx.runtime.link.request('route', agent='offline', principal='admin', slot=None))",
    )["ticket"]
    for ticket in ("", "spy|admin|9999999999|" + "0" * 32, ticket_for_another):
        for method, path in (("POST", "/exports/who"), ("GET", "/headers"), ("GET", "/docs")):
            url = f"http://127.0.0.1:{worker['http_port']}{path}"
            assert httpx.request(method, url, headers={"par-ticket": ticket}).status_code == 401
        with grpc.insecure_channel(f"127.0.0.1:{worker['grpc_port']}") as channel:
            with pytest.raises(grpc.RpcError) as refusal:
                AgentStub(channel).Invoke(
                    invocation("neighbour", "who"), metadata=[("par-ticket", ticket)]
                )
            assert refusal.value.code() is grpc.StatusCode.UNAUTHENTICATED


def test_a_ticket_opens_its_own_agent_only_as_it_was_issued(sup):
    route = value(
        sup,
        "wait(ctx.runtime.link.request('route', agent='offline', principal='admin', slot=None))",
    )
    url = f"http://127.0.0.1:{sup.status('offline')['workers'][0]['http_port']}/exports/who"
    assert httpx.post(url, headers={"par-ticket": route["ticket"]}).json() == ["spy", "admin"]
    altered = route["ticket"].replace("spy|", "neighbour|")
    assert httpx.post(url, headers={"par-ticket": altered}).status_code == 401


def test_an_agent_gets_no_ticket_outside_calls_or_for_a_stranger(sup):
    stranger = sup.create_token("stranger")
    _, principal = sup.result("neighbour", "who", token=stranger)
    ask = "wait(ctx.runtime.link.request('route', agent={!r}, principal={!r}, slot=None))"
    assert attempt(sup, ask.format("neighbour", "admin")) == {"denied": "AgentError"}
    assert attempt(sup, ask.format("offline", principal)) == {"denied": "AgentError"}
    assert sup.result("spy", "relay", {"agent": "offline"}, stranger) == ["spy", principal]


def test_a_client_cannot_pose_as_an_agent(sup):
    route = value(
        sup,
        "wait(ctx.runtime.link.request('route', agent='offline', principal='admin', slot=None))",
    )
    reply = sup.http.post("/agents/offline/exports/who", headers={"par-ticket": route["ticket"]})
    assert reply.json() == [None, "admin"]


def test_secrets_never_show_in_status_logs_or_errors(sup):
    replies = [sup.call("neighbour", "leak", {"chosen": chosen}) for chosen in (False, True)]
    assert [reply.status_code for reply in replies] == [500, 400]
    sup.call("neighbour", "attempt", {"code": "[print(os.environ['OPENAI_API_KEY']), os._exit(1)]"})
    wait_until(lambda: sup.status("neighbour")["last_error"])
    shown = [
        *(reply.text for reply in replies),
        sup.logs("neighbour"),
        sup.status("neighbour")["last_error"],
    ]
    assert all("[secret]" in text for text in shown)
    shown += [sup.http.get(f"/v1/agents/neighbour/{page}").text for page in ("config", "secrets")]
    assert not any(SECRET in text or "sk-operator" in text for text in [*shown, sup.output()])
    assert os.stat(sup.data_dir / "par.db").st_mode & 0o077 == 0


def test_a_worker_cannot_swap_its_socket_for_a_link(sup, tmp_path):
    swap = f"""
        import os
        from pathlib import Path
        own = Path("{sup.data_dir}/run", Path(os.environ["TMPDIR"]).name, "http")
        own.unlink()
        own.symlink_to("{sup.data_dir}/run/agents/1.http")
        def go(): ...
    """
    folder = write_agent(
        tmp_path, "{name: swap, version: '1', exports: [{name: go, handler: 'main:go'}]}", swap
    )
    assert "replaced its own socket" in sup.try_deploy(folder).json()["error"]["message"]


@pytest.mark.parametrize("mode", ["auto", "best-effort"])
def test_isolation_decides_where_the_kernel_cannot_confine(supervisor_for, probe, mode):
    without = {"PAR_DISABLE_KERNEL_FEATURES": "landlock,seccomp,cgroups"}
    with supervisor_for("--isolation", mode, env=without) as bare:
        reply = bare.try_deploy(probe("spy"))
        assert "can't be fully confined" in bare.output()
        assert "Landlock is not available" in reply.json()["warnings"][0]
        # Unconfined it succeeds, which shows that the refusals above come from confinement.
        assert bare.token in value(bare, f"Path('{bare.data_dir}/admin-token').read_text()")
        assert value(bare, "ctx.agent.isolation") == mode


@pytest.mark.parametrize(
    ("without", "cause"),
    [
        ("landlock", "Landlock is not"),
        ("seccomp", "seccomp is not"),
        ("landlock>5,broker", "Linux 6.12"),
    ],
)
def test_strict_refuses_to_serve_where_no_worker_could_start(supervisor_for, without, cause):
    sup = supervisor_for("--isolation", "strict", env={"PAR_DISABLE_KERNEL_FEATURES": without})
    with pytest.raises(AssertionError, match="--isolation strict"), sup:
        pass
    assert sup.process.returncode == 1
    assert cause in sup.output() and "--isolation auto" in sup.output()
    assert not sup.data_dir.exists()
