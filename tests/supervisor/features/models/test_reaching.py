"""How the gateway reaches an endpoint: TLS, proxies, and a provider's key with nothing else."""

import base64
import contextlib
import select
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.gateway import GatewayUser, write_user
from tests.support.model_server import ScriptedModel
from tests.support.supervisor import Supervisor

pytestmark = pytest.mark.heavy


class Proxy(BaseHTTPRequestHandler):
    """Takes every tunnel to the test's own TLS server, whatever host it names."""

    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers["proxy-authorization"]))
        self.send_response(200)
        self.end_headers()
        far = socket.create_connection(("127.0.0.1", self.server.leads_to))
        with far, contextlib.suppress(ConnectionError):
            other = {self.connection: far, far: self.connection}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def log_message(self, *_):
        pass


def serve_tls(folder, name):
    """A scripted model, and the file of its self-signed certificate."""
    pem = folder / f"{name}.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", f"/CN={name}"]
    names = "subjectAltName=DNS:models.test,IP:127.0.0.1"
    subprocess.run(
        [*command, "-addext", names, "-keyout", pem, "-out", pem], check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    return ScriptedModel(default="over TLS", tls=tls), pem


def test_tls_is_verified_directly_and_through_a_proxy(tmp_path):
    (trusted, bundle), (stranger, _) = serve_tls(tmp_path, "own"), serve_tls(tmp_path, "stranger")
    with trusted, stranger, ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        proxy.seen, proxy.leads_to = [], trusted.port
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        variables = {
            "OPENAI_API_KEY": "a-key-and-no-model-settings",
            "OPENAI_BASE_URL": "https://models.test/v1",
            "REQUESTS_CA_BUNDLE": str(bundle),
            "https_proxy": f"http://ada:p%40ss@127.0.0.1:{proxy.server_port}",
            "no_proxy": "127.0.0.1",
            "MODEL_RETRIES": "0",
        }
        with Supervisor(tmp_path / "supervisor", env=variables) as sup:
            sup.deploy(write_user(tmp_path, "user"))

            def ask(url=None):
                if url:
                    sup.configure("user", {"environment.MODEL_ENDPOINTS": url})
                return GatewayUser(sup, "user").chat(model="any", stream=True).text

            assert "[DONE]" in ask() and "[DONE]" in ask()
            assert trusted.requests[0].headers["authorization"].endswith("no-model-settings")
            login = f"Basic {base64.b64encode(b'ada:p@ss').decode()}"
            assert set(proxy.seen) == {("models.test:443", login)}
            proxy.seen.clear()
            assert "[DONE]" in ask(trusted.url) and proxy.seen == []
            assert "authorization" not in trusted.requests[-1].headers
            for url in (stranger.url, "https://another.test/v1"):
                assert "certificate verify failed" in ask(url)
            assert stranger.requests == [] and len(trusted.requests) == 3
        proxy.shutdown()
