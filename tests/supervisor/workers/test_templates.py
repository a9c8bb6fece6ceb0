"""Agents start as forks of a template that has their libraries loaded, and notice nothing."""

import os
import signal

import psutil
import pytest

from tests.support.supervisor import Supervisor, wait_until
from tests.support.templates import deploy, evaluate, is_fork, offer_big, restart

pytestmark = pytest.mark.heavy
LIBRARIES = {
    "secretive.py": "import os\nVALUE = os.environ.get('TOKEN')",
    "keyed.py": "import os\nVALUE = os.urandom(8).hex()",
    "diced.py": "from random import random\nVALUE = random()",
    "threaded.py": "import threading\n"
    "VALUE = threading.Thread(target=threading.Event().wait, daemon=True)\nVALUE.start()",
    "holding.py": "import os\nVALUE = os.pipe()",
    "extra.py": "",
}


@pytest.fixture(scope="module")
def sup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("templates")
    with Supervisor(folder, env=offer_big(folder, LIBRARIES)) as supervisor:
        yield supervisor


def set_secret(sup, name, value):
    assert sup.cli("secret", "set", name, "TOKEN", input=value).returncode == 0


def test_agents_share_a_template_and_nothing_private(sup):
    deploy(sup, "ann", "import big, extra", "resources: {open_files: 300}")
    deploy(sup, "bob")
    assert not is_fork(sup, "ann") and not is_fork(sup, "bob")
    set_secret(sup, "ann", "ann-s-secret")
    assert restart(sup, "bob") and restart(sup, "ann")
    template = evaluate(sup, "ann", "big.LOADED_IN")
    assert evaluate(sup, "bob", "big.LOADED_IN") == template
    assert evaluate(sup, "bob", "'extra' in sys.modules") is False

    assert evaluate(sup, "ann", "os.environ['TOKEN']") == "ann-s-secret"
    assert "ann-s-secret" not in evaluate(sup, "bob", "big.SEEN + repr(os.environ)")
    assert evaluate(sup, "bob", "big.OUTSIDE") == "Permission denied"
    assert evaluate(sup, "ann", "random.random()") != evaluate(sup, "bob", "random.random()")
    assert evaluate(sup, "ann", "resource.getrlimit(resource.RLIMIT_NOFILE)") == [300, 300]
    wait_until(lambda: sup.logs("bob").count("big is loaded") == 2)

    places = evaluate(sup, "ann", "[os.getcwd(), tempfile.gettempdir(), os.environ['HOME']]")
    assert places[0] == str(sup.workspace("ann"))
    for place in places:
        evaluate(sup, "ann", f"open('{place}/mine', 'w').close()")
        assert evaluate(sup, "ann", f"os.chmod('{place}/mine', 0o640)") is None
        assert evaluate(sup, "bob", f"open('{place}/mine').read()") == "Permission denied"
        assert evaluate(sup, "bob", f"os.chmod('{place}/mine', 0o777)") is not None
        assert os.stat(f"{place}/mine").st_mode & 0o777 == 0o640
    for path in (evaluate(sup, "ann", "__file__"), f"/proc/{template}/mem"):
        assert evaluate(sup, "bob", f"open('{path}').read()") == "Permission denied"
    for pid in (template, evaluate(sup, "ann", "os.getpid()")):
        assert evaluate(sup, "bob", f"os.kill({pid}, 0)") == "Operation not permitted"

    # The template holds rights to her workspace, so it goes with her. His worker runs on.
    his = evaluate(sup, "bob", "os.getpid()")
    assert sup.http.delete("/v1/agents/ann").is_success
    wait_until(lambda: not psutil.pid_exists(template))
    assert evaluate(sup, "bob", "os.getpid()") == his
    wait_until(lambda: not os.path.exists(places[1]))


def test_each_fork_keeps_its_own_list_of_hosts(sup):
    ports = {"near": sup.port, "far": sup.port + 10000}
    for name, port in ports.items():
        deploy(sup, name, more=f"network: ['127.0.0.1:{port}']")
    assert all(restart(sup, name) for name in reversed(ports))
    assert len({evaluate(sup, name, "big.LOADED_IN") for name in ports}) == 1

    def check():
        for name, own in ports.items():
            for port in ports.values():
                found = evaluate(
                    sup, name, f"socket.create_connection(('127.0.0.1', {port})).close()"
                )
                assert found == (None if port == own else "Permission denied")

    check()
    template = evaluate(sup, "near", "big.LOADED_IN")
    assert sup.http.post("/v1/reload").is_success
    wait_until(lambda: not psutil.pid_exists(template))
    check()
    assert restart(sup, "near")
    check()


def test_variables_are_read_as_a_new_interpreter_would(sup):
    for name in ("low", "high"):
        deploy(sup, name, more=f"environment: {{LEVEL: {name}}}")
        assert restart(sup, name) and evaluate(sup, name, "big.LEVEL") == name
    sup.configure("low", {"environment.LEVEL": "lower"})
    assert evaluate(sup, "low", "big.LEVEL") == "lower"

    deploy(sup, "reader", "import big, secretive")
    assert restart(sup, "reader")
    set_secret(sup, "reader", "hush-hush")
    assert restart(sup, "reader") and evaluate(sup, "reader", "secretive.VALUE") == "hush-hush"
    assert "ready, in part: secretive reads TOKEN" in sup.cli("status", "reader").stdout


def test_an_upgrade_is_a_fork_unless_it_would_import_otherwise(sup):
    deploy(sup, "app", "import big\nimport extra", "environment: {APP: '1'}")
    wait_until(lambda: sup.status("app")["template"]["ready"], 120)
    deploy(sup, "app", "import big\nimport extra\nNEW = 2", "environment: {APP: '1'}", 2)
    assert is_fork(sup, "app") and evaluate(sup, "app", "NEW") == 2
    copy = evaluate(sup, "app", "__file__")

    top = "import os\nos.environ['LEVEL'] = 'set'\nimport big\nimport extra"
    deploy(sup, "app", top, "environment: {APP: '1'}", 3)
    assert not is_fork(sup, "app") and evaluate(sup, "app", "big.LEVEL") == "set"
    assert not restart(sup, "app")
    assert "it sets LEVEL" in sup.status("app")["template"]["limited_by"]
    wait_until(lambda: not os.path.exists(copy))

    deploy(sup, "app", "import big\nimport extra", "environment: {APP: '1'}", 4)
    assert restart(sup, "app")
    deploy(sup, "app", "import big", "environment: {APP: '1'}", 5)
    assert evaluate(sup, "app", "'extra' in sys.modules") is False


def test_what_a_fork_would_share_or_lose_is_not_loaded_for_it(sup):
    for name in ("keyed", "diced"):
        deploy(sup, name, f"import big, {name}")
        values = {restart(sup, name) and evaluate(sup, name, f"{name}.VALUE") for _ in range(2)}
        assert len(values) == 2 and False not in values
    for library, reason in (("threaded", "starts a thread"), ("holding", "keeps pipe")):
        deploy(sup, library, f"import big, {library}", f"environment: {{OF: {library}}}")
        assert not restart(sup, library)
        assert reason in sup.status(library)["template"]["limited_by"]


def test_a_template_is_made_again_after_its_death_and_kept_within_its_bound(sup):
    for name in [agent["name"] for agent in sup.http.get("/v1/agents").json()["agents"]]:
        sup.http.delete(f"/v1/agents/{name}")
    for name in ("one", "two"):
        deploy(sup, name, more=f"environment: {{OF: {name}}}")
    assert restart(sup, "one")
    template = psutil.Process(evaluate(sup, "one", "big.LOADED_IN"))
    size = template.memory_info().rss
    os.kill(template.pid, signal.SIGKILL)
    wait_until(lambda: not template.is_running())  # Not its status: PAR may soon make another.
    assert restart(sup, "one") and evaluate(sup, "one", "big.LOADED_IN") != template.pid

    sup.act("one", "stop")
    sup.flags += ["--template-memory", f"{size * 3 // 2}B"]
    sup.restart(signal.SIGKILL)
    assert is_fork(sup, "two")
    sup.act("one", "start")
    assert is_fork(sup, "one")
    assert [sup.status(name)["template"]["ready"] for name in ("one", "two")] == [True, False]
