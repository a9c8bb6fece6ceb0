import compileall
import contextlib
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from tests.deploy.cluster import network
from tests.deploy.cluster.control_plane import CHART, PORT, ControlPlane
from tests.deploy.cluster.kubelet import Kubelet
from tests.deploy.cluster.site import PACKAGE_PORT, Site
from tests.support.model_server import ScriptedModel
from tests.support.supervisor import REPO


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A cluster with the chart installed, whose operator and builder run as its pods."""
    with contextlib.ExitStack() as stack:
        cluster = ControlPlane(tmp_path_factory.mktemp("control-plane"))
        stack.callback(cluster.stop)
        cluster.start()
        for source in ("apkg_tools", "par_wire", "par_worker", "supervisor", "deploy/operator"):
            compileall.compile_dir(REPO / source, quiet=2)  # Pods can't write bytecode.
        network.make_bridge()
        network.expose(PORT)
        model = stack.enter_context(ScriptedModel())
        network.expose(urlsplit(model.url).port)
        shelf = tmp_path_factory.mktemp("packages")
        packages = ThreadingHTTPServer(
            (network.HOST, PACKAGE_PORT), partial(_Quiet, directory=shelf)
        )
        threading.Thread(target=packages.serve_forever, daemon=True).start()

        endpoint = model.url.replace("127.0.0.1", network.HOST)
        values = {
            "image": "par:test",
            "operatorImage": "par-operator:test",
            "model": {"endpoints": [endpoint], "name": "default-model", "secretName": "model"},
            "route": {"host": "agents.example.com", "tlsSecretName": "tls", "className": "edge"},
        }
        (cluster.folder / "values.json").write_text(json.dumps(values))
        cluster.create("Secret", "model", stringData={"MODEL_API_KEYS": "model-key"})
        cluster.tool("helm", "install", "par", CHART, "--values", cluster.folder / "values.json")
        cluster.start_controllers()
        kubelet = Kubelet(cluster, tmp_path_factory.mktemp("node"))
        kubelet.start()
        stack.callback(kubelet.stop)
        yield Site(cluster, kubelet, shelf, model)
