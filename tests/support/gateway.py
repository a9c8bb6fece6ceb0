"""An agent with `model: gateway` that hands its key to the test, which then acts as its SDK."""

import contextlib

import httpx
import psutil

from tests.support.supervisor import wait_until, write_agent

HI = [{"role": "user", "content": "Hi"}]
MANIFEST = """
name: {name}
version: 1.0.0
exports:
  - {{name: variables, handler: "main:variables"}}
  - {{name: key, handler: "main:key"}}
  - {{name: holds, handler: "main:holds"}}
  - {{name: ask, handler: "main:ask"}}
  - {{name: post, handler: "main:post"}}
  - {{name: relay, handler: "main:relay"}}
{more}
"""
MAIN = """
import gc, json, os, urllib.error, urllib.request
from par_worker import Context

HI = [{"role": "user", "content": "Hi"}]

def variables():
    return dict(os.environ)

def key(ctx: Context):
    return ctx.model.key

def holds(backwards: str):
    '''Whether any text that this process refers to has the secret, which is given backwards.'''
    texts = (it for found in gc.get_objects() for it in within(found) if isinstance(it, str))
    return any(backwards in text[::-1] for text in texts)

def within(found):
    for it in gc.get_referents(found):
        yield from it.values() if type(it) is dict else [it]

async def ask(ctx: Context, times: int = 1, max_tokens: int | None = None, stream: bool = False):
    if stream:
        return "".join([chunk.text async for chunk in ctx.model.stream(HI)])
    return [(await ctx.model.complete(HI, max_tokens=max_tokens)).text for _ in range(times)]

def post(ctx: Context, fields: dict = {}, times: int = 1, own_key: bool = False):
    key = os.environ["OPENAI_API_KEY"] if own_key else ctx.model.key
    body = json.dumps({"model": os.environ["MODEL_NAME"], "messages": HI, **fields}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    statuses = []
    for _ in range(times):
        request = urllib.request.Request(url, body, {"authorization": f"Bearer {key}"})
        try:
            statuses.append(urllib.request.urlopen(request).status)
        except urllib.error.HTTPError as error:
            statuses.append(error.code)
    return {"statuses": statuses, "pid": os.getpid()}

async def relay(ctx: Context, agent: str, export: str):
    await ctx.model.complete(HI)
    return await ctx.call(agent, export)
"""


def write_user(folder, name, more="", model="gateway"):
    manifest = MANIFEST.format(name=name, more=f"model: {model}\n{more}")
    return write_agent(folder / name, manifest, MAIN)


class GatewayUser:
    def __init__(self, supervisor, name):
        self.supervisor = supervisor
        self.name = name
        self.variables = supervisor.result(name, "variables")
        self.key = self.variables["OPENAI_API_KEY"]
        self.url = self.variables["OPENAI_BASE_URL"]

    def request(self, method, path, headers=None, **options):
        headers = {"authorization": f"Bearer {self.key}", **(headers or {})}
        with httpx.Client(timeout=120, trust_env=False, verify=False) as client:
            return client.request(method, self.url + path, headers=headers, **options)

    def chat(self, path="/chat/completions", headers=None, **fields):
        body = {"model": self.variables.get("MODEL_NAME"), "messages": HI, **fields}
        return self.request("POST", path, headers, json=body)

    def calls(self, at_least=0):
        """Its model calls, newest first."""

        def listed():
            page = self.supervisor.http.get("/v1/model-calls", params={"agent": self.name}).json()
            return len(page["calls"]) >= at_least and page

        return wait_until(listed)["calls"]

    def today(self):
        return self.supervisor.status(self.name)["usage"]["today"]

    def tokens(self):
        today = self.today()
        return today["input_tokens"], today["output_tokens"]


def counted(server):
    """The input and the output that the scripted server has counted in all."""
    return tuple(map(sum, zip(*server.counted, strict=True)))


def gateway_processes(supervisor):
    found = []
    for child in psutil.Process(supervisor.process.pid).children():
        with contextlib.suppress(psutil.Error):
            if any(
                words in " ".join(child.cmdline()) for words in ("model gateway", "models.gateway")
            ):
                found.append(child)
    return found
