"""A deployed agent's list of hosts. tests/worker/sandbox/network covers the kernel's part."""

import shlex
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import durable, runs
from tests.support.supervisor import wait_until, write_agent
from tests.worker.sandbox.network.world import refuse_pidfd_getfd

MAIN = """
    import socket, time
    from par_worker import Context

    def reach(host: str, port: int):
        try:
            socket.create_connection((host, port)).close()
        except OSError as error:
            return type(error).__name__
        return "reached"

    def later(ports: list[int], ctx: Context):
        while not (ctx.workspace / "go").exists():
            time.sleep(0.01)
        return [reach("127.0.0.1", port) for port in ports]

    async def asked(ports: list[int], ctx: Context):
        await ctx.run.ask("go", "Go on?", schema=bool)
        return [ctx.agent.version, *(reach("127.0.0.1", port) for port in ports)]

    async def relay(ctx: Context):
        return await ctx.call("callee", "reach", {"host": "127.0.0.1", "port": 1})
"""
EXPORTS = ", ".join(f"{{name: {it}, handler: 'main:{it}'}}" for it in ("reach", "later", "relay"))
DENIED = "127.0.9.9"


@pytest.fixture(scope="module")
def ports():
    """Two ports on which this test listens, at 127.0.0.1. The first is open at DENIED too."""
    with (
        socket.create_server(("127.0.0.1", 0)) as first,
        socket.create_server(("127.0.0.1", 0)) as second,
        socket.create_server((DENIED, first.getsockname()[1])),
    ):
        yield first.getsockname()[1], second.getsockname()[1]


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    def make(name, extra):
        manifest = f"name: {name}\nversion: 1.0.0\nexports: [{EXPORTS}]\n{extra}"
        return write_agent(tmp_path_factory.mktemp(name), manifest, MAIN)

    return make


@pytest.fixture(scope="module")
def sup(supervisor_for, user):
    """As on Ubuntu 22.04. The ordinary user's is as in a pod there."""
    in_container = {"preexec_fn": refuse_pidfd_getfd} if user == "user" else {}
    old_kernel = {"PAR_DISABLE_KERNEL_FEATURES": "landlock>1"}
    flags = ("--isolation", "strict", "--deny-network", "127.0.9.0/24", "--drain-timeout", "120")
    with supervisor_for(*flags, env=old_kernel, popen=in_container) as sup:
        yield sup


def reach(sup, agent, host, port):
    return sup.result(agent, "reach", {"host": host, "port": port})


def logged(sup, agent, text):
    return wait_until(lambda: [line for line in sup.logs(agent).splitlines() if text in line])[0]


def test_a_refusal_names_the_host_and_the_command_that_allows_it(sup, package, ports):
    first, second = ports
    hosts = f"127.0.0.1:{first}, localhost:{second}"
    deployed = sup.cli("deploy", package("listed", f"network: [{hosts}]"))
    assert f"only {hosts}" in deployed.stdout
    assert f"private addresses: 127.0.0.1:{first}." in deployed.stdout + deployed.stderr
    assert reach(sup, "listed", "127.0.0.1", first) == "reached"
    assert reach(sup, "listed", "localhost", second) == "PermissionError"
    line = logged(sup, "listed", f"localhost:{second} (")
    assert "private address" in line
    assert sup.cli(*shlex.split(line.partition(": par-supervisor ")[2])).returncode == 0
    assert reach(sup, "listed", "localhost", second) == "reached"
    assert sup.status("listed")["warnings"] == []
    sup.configure("listed", {"network": None})
    assert reach(sup, "listed", "localhost", second) == "PermissionError"


def test_deny_network_binds_the_whole_network_the_operators_list_and_setup(sup, package, ports):
    port = ports[0]
    sup.deploy(package("open", ""))
    for change in ({}, {"network": f"127.0.0.0/8:{port}"}):
        sup.configure("open", change)
        assert reach(sup, "open", "127.0.0.1", port) == "reached"
        assert reach(sup, "open", DENIED, port) == "PermissionError"
    assert "--deny-network" in logged(sup, "open", f"{DENIED}:{port}")
    script = f"bash -c ': </dev/tcp/127.0.0.1/{port} && : </dev/tcp/{DENIED}/{port}'"
    reply = sup.try_deploy(package("building", f'setup: "{script}"'))
    assert f"{DENIED}/{port}: Permission denied" in reply.text
    assert f"Refused a connection to {DENIED}:{port}" in reply.text
    assert "--deny-network" in reply.text


def test_narrowing_binds_an_old_worker_at_once_and_waits_for_its_end(sup, package, ports):
    both = [f"127.0.0.1:{port}" for port in ports]
    sup.deploy(package("narrowed", f"network: [{both[0]}]"))
    sup.configure("narrowed", {"network": ",".join(both)})
    run = {"agent": "narrowed", "export": "later", "input": {"ports": ports}}
    run_id = sup.http.post("/v1/runs", json=run).json()["id"]
    runs.reaches(sup, run_id, "running")
    assert sup.configure("narrowed", {"network": ",".join([*both, "more.test"])})["draining"]
    with ThreadPoolExecutor() as pool:
        narrowing = pool.submit(sup.configure, "narrowed", {"network": both[0]})
        logged(sup, "narrowed", "Old workers")
        assert not narrowing.done()
        (sup.workspace("narrowed") / "go").touch()
        assert narrowing.result()["draining"] == []
    assert runs.ended(sup, run_id)["output"] == ["reached", "PermissionError"]


@pytest.mark.heavy
def test_a_run_of_an_earlier_version_is_held_to_the_present_list(sup, ports, tmp_path):
    def deploy(version, network):
        export = "{name: asked, handler: 'main:asked', durable: true}"
        manifest = f"name: older\nversion: {version}\nexports: [{export}]\nnetwork: {network}"
        sup.deploy(write_agent(tmp_path / version, manifest, MAIN))

    deploy("1.0.0", "true")
    durable.waiting(sup, run := runs.start(sup, "older", "asked", {"ports": ports}))
    deploy("2.0.0", f"[127.0.0.1:{ports[0]}]")
    durable.answer(sup, run, True).raise_for_status()
    assert durable.output(sup, run) == ["1.0.0", "reached", "PermissionError"]


@pytest.mark.heavy
def test_a_list_outlives_idling_a_crash_and_a_restart_and_leaves_calls_alone(sup, package, ports):
    sup.deploy(package("callee", "network: false"))
    extra = "calls: [callee]\nreplicas: 2\nidle_timeout: 1s"
    hosts = f"network=127.0.0.1:{ports[0]}"
    assert sup.cli("deploy", package("lasting", extra), "--set", hosts).returncode == 0
    for step in (
        lambda: sup.wait_for_state("lasting", "idle"),
        lambda: sup.restart(signal.SIGKILL),
    ):
        step()
        results = [reach(sup, "lasting", "127.0.0.1", port) for port in ports]
        assert results == ["reached", "PermissionError"]
        assert sup.result("lasting", "relay") == "PermissionError"


@pytest.mark.heavy
def test_an_upgrade_to_a_list_ends_old_workers_that_had_the_whole_network(supervisor_for, package):
    with supervisor_for("--drain-timeout", "0.1") as sup:
        sup.deploy(package("upgraded", ""))
        run = {"agent": "upgraded", "export": "later", "input": {"ports": []}}
        runs.reaches(sup, run_id := sup.http.post("/v1/runs", json=run).json()["id"], "running")
        assert sup.deploy(package("upgraded", "network: [api.test]"))["draining"] == []
        assert "had access withdrawn" in runs.ended(sup, run_id)["error"]["message"]
        assert reach(sup, "upgraded", "other.test", 443) == "gaierror"
        assert 'network=["api.test", "other.test"]' in logged(sup, "upgraded", "look up other.test")


@pytest.mark.heavy
@pytest.mark.parametrize("without", ["landlock", "seccomp", "broker"])
def test_nothing_starts_where_the_kernel_cannot_enforce_it(supervisor_for, package, without):
    env = {"PAR_DISABLE_KERNEL_FEATURES": without}
    with supervisor_for(env=env) as sup:
        sup.deploy(package("unheld", ""))
        refusal = sup.try_deploy(package("unheld", "network: [api.test]")).json()["error"]
        assert "can't hold an agent to the hosts" in refusal["message"]
        assert without in refusal["message"].lower()
        assert sup.status("unheld")["permissions"]["network"] is True
    sup = supervisor_for("--deny-network", DENIED, env=env)
    with pytest.raises(AssertionError, match="can't enforce --deny-network"), sup:
        pass


@pytest.mark.heavy
def test_a_start_that_fails_after_a_refusal_says_so(sup, package):
    folder = package("eager", "network: [api.test]")
    with open(folder / "main.py", "a") as main:
        print("socket.getaddrinfo('other.test', 443)", file=main)
    assert "Refused to look up other.test" in sup.try_deploy(folder).json()["error"]["message"]


PROGRAM = """
    const { PAR_URL, PAR_TOKEN, TARGETS } = process.env;
    const reach = (port) => new Promise((done) => require("net").connect(port, "127.0.0.1")
        .on("connect", () => done("reached")).on("error", (error) => done(error.code)));
    require("http").createServer(async (request, reply) => {
        const called = await fetch(`${PAR_URL}/agents/callee/exports/reach`, {
            method: "POST",
            headers: { authorization: `Bearer ${PAR_TOKEN}` },
            body: JSON.stringify({ host: "127.0.0.1", port: 1 }),
        });
        const reached = await Promise.all(TARGETS.split(" ").map(Number).map(reach));
        reply.setHeader("content-type", "application/json");
        reply.end(JSON.stringify([called.status, ...reached]));
    }).listen(8080);
"""


@pytest.mark.heavy
def test_a_list_binds_a_program_which_still_calls_agents(sup, package, ports, tmp_path):
    sup.deploy(package("callee", "network: false"))
    manifest = f"""
        name: program
        version: 1.0.0
        command: [node, main.js]
        port: 8080
        exports: [{{name: go, path: /}}]
        environment: {{TARGETS: {ports[0]} {ports[1]} {sup.port} 8080}}
        network: [127.0.0.1:{ports[0]}]
        calls: [callee]
    """
    sup.deploy(write_agent(tmp_path, manifest, files={"main.js": PROGRAM}))
    assert sup.result("program", "go") == [200, "reached", "EACCES", "EACCES", "reached"]
