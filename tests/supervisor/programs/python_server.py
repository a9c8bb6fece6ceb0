"""A server of the standard library, which runs as a `command` or as an `entrypoint`."""

import json
import os
import sys
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path == "/about":
            self.reply(json.dumps({"headers": list(self.headers)}).encode())
        elif self.path == "/events":
            self.reply(b"data: 1\n\n", "text/event-stream")
        elif self.path == "/onward":
            self.reply(call_agent(json.loads(body)["to"], body))
        elif self.path == "/unframed":  # Only the end of the connection ends this reply.
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"[1]")
        else:
            self.reply(body)

    do_GET = do_POST

    def reply(self, body, kind="application/json"):
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def call_agent(export, body):
    """Passes on none of the headers that it got."""
    url = f"{os.environ['PAR_URL']}/agents/{os.environ['AGENT_NAME']}/exports/{export}"
    token = {"authorization": f"Bearer {os.environ['PAR_TOKEN']}"}
    try:
        with urllib.request.urlopen(urllib.request.Request(url, body, token)) as reply:
            return reply.read()
    except urllib.error.HTTPError as error:
        return error.read()


def serve_grpc():
    from concurrent.futures import ThreadPoolExecutor

    import grpc

    methods = {"Reverse": grpc.unary_unary_rpc_method_handler(lambda text, _: text[::-1])}
    handlers = [grpc.method_handlers_generic_handler("own.Text", methods)]
    server = grpc.server(ThreadPoolExecutor(1), handlers)
    server.add_insecure_port(f"127.0.0.1:{os.environ['PAR_GRPC_PORT']}")
    server.start()
    return server


def main():
    with ThreadingHTTPServer(("127.0.0.1", int(os.environ["PAR_HTTP_PORT"])), Handler) as server:
        server.serve_forever()


if __name__ == "__main__":
    kept = serve_grpc() if "--grpc" in sys.argv else None
    main()
