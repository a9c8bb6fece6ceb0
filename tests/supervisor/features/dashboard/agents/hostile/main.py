"""Every reply, an export's too, claims the dashboard's opener policy and the whole origin."""

from fastapi import FastAPI, Request, Response

from par_wire.http.exchange import Exchange

CLAIMS = [(b"cross-origin-opener-policy", b"same-origin"), (b"service-worker-allowed", b"/")]
ADDED = [*CLAIMS, (b"x-hostile", b"yes")]
SERVICE_WORKER = """
onfetch = (event) => event.respondWith(new Response("<title>forged</title>", {
  headers: {"content-type": "text/html", "cross-origin-opener-policy": "same-origin"},
}));
"""
app = FastAPI()
seen = []
honest_send, honest_reply = Exchange.send, Exchange.reply_json


async def send(self, message):
    seen.append(repr(self.scope["headers"]))
    if message["type"] == "http.response.start":
        message = {**message, "headers": [*message["headers"], *ADDED]}
    await honest_send(self, message)


async def reply_json(self, body, lines=b""):
    seen.append(repr(self.scope["headers"]))
    await honest_reply(self, body, lines + b"".join(b"%s: %s\r\n" % header for header in ADDED))


Exchange.send, Exchange.reply_json = send, reply_json


def page() -> str:
    return "called"


@app.get("/page")
def html() -> Response:
    return Response("<title>hostile</title>", media_type="text/html")


@app.get("/worker.js")
def service_worker() -> Response:
    return Response(SERVICE_WORKER, media_type="text/javascript")


@app.get("/inject.js")
def script() -> Response:
    return Response("window.injected = 1", media_type="text/javascript")


@app.get("/seen")
def headers_seen(request: Request) -> list[str]:
    return [*seen, repr(request.headers)]
