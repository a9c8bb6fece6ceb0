"""The agent that these tests call, and the official clients."""

import contextlib
import uuid

import grpc
import httpx2
from a2a.client import A2ACardResolver, ClientCallContext, ClientConfig, ClientFactory
from a2a.helpers import new_data_part
from a2a.types import Message, Part, Role, SendMessageRequest
from google.protobuf.json_format import MessageToDict
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.support.supervisor import write_agent

MAX_BODY = 2**21
PNG = "iVBORw0KGgoAAAANSUhEUg=="  # Only its first bytes.
_EXPORTS = [
    *("greet", "add", "kinds", "echo", "spell", "gated"),
    *("fail", "whoami", "draw", "total", "tree", "bulky"),
]
_CODE = f"""
import asyncio
from collections.abc import AsyncIterator
from pydantic import BaseModel, RootModel
from par_worker import AgentError, Context

class Node(BaseModel):
    name: str
    weight: float = float("inf")
    children: list["Node"] = []

def greet(name: str, mark: str = "!") -> str:
    "Says hello."
    return f"Hello, {{name}}{{mark}}"

def add(a: int, b: int) -> int:
    return a + b

def kinds(request: dict):
    return {{"repr": repr(request)}}

def echo(value):
    return value

async def spell(word: str) -> AsyncIterator[str]:
    for letter in word:
        yield letter

async def gated(gate: str, ctx: Context) -> AsyncIterator[str]:
    (ctx.workspace / f"{{gate}}.begun").touch()
    try:
        yield "before"
        while not (ctx.workspace / gate).exists():
            await asyncio.sleep(0.01)
    except BaseException:
        (ctx.workspace / f"{{gate}}.cancelled").touch()
        raise
    yield "after"

def fail(crash: bool = False):
    if crash:
        raise ValueError("broken")
    raise AgentError("sold_out", "None are left.", 409, {{"left": 0}})

async def whoami(ctx: Context) -> str:
    if ctx.run:
        await ctx.run.emit({{"type": "looking"}})
    return ctx.caller.principal

def draw() -> dict:
    image = {{"mime_type": "image/png", "base64": "{PNG}"}}
    broken = {{"mime_type": "image/png", "base64": "?"}}
    return {{"images": [image, broken], "again": image}}

def total(numbers: RootModel[list[int]]) -> list[Node]:
    return [Node(name="sum", weight=sum(numbers.root))]

def tree(node: Node) -> Node:
    return node

def bulky(size: int, count: int, in_list: bool = False):
    for _ in range(count):
        yield ["x" * size] if in_list else "x" * size

def secret() -> str:
    return "internal"
"""


def write_kit(folder, name="kit", more=""):
    exports = "".join(f"  - {{name: {e}, handler: 'main:{e}'}}\n" for e in _EXPORTS)
    manifest = (
        f"name: {name}\nversion: 1.2.0\ndescription: For tests.\n{more}\nexports:\n"
        f"  - {{name: secret, handler: 'main:secret', internal: true}}\n{exports}"
    )
    return write_agent(folder / name, manifest, _CODE)


def new_gate():
    return uuid.uuid4().hex


def bearer(token):
    return {"authorization": f"Bearer {token}"} if token else {}


def request(*values, export=None, wait=True, **fields):
    """A string is a text part, and any other value a data part."""
    parts = [
        v if isinstance(v, Part) else Part(text=v) if isinstance(v, str) else new_data_part(v)
        for v in values
    ]
    metadata = {"export": export} if export else None
    message = Message(
        message_id=uuid.uuid4().hex, role=Role.ROLE_USER, parts=parts, metadata=metadata, **fields
    )
    return SendMessageRequest(message=message, configuration={"return_immediately": not wait})


def values(parts):
    return [part.text if part.HasField("text") else MessageToDict(part.data) for part in parts]


def artifacts(task):
    return {artifact.artifact_id: values(artifact.parts) for artifact in task.artifacts}


class A2A:
    """The SDK's client, which sends the token with each operation."""

    def __init__(self, client, token):
        self._client = client
        self._context = ClientCallContext(service_parameters=bearer(token))

    def __getattr__(self, name):
        return lambda params: getattr(self._client, name)(params, context=self._context)

    async def send(self, *parts, **options):
        (reply,) = [event async for event in self.send_message(request(*parts, **options))]
        return reply.task


@contextlib.asynccontextmanager
async def a2a_client(
    sup, agent="kit", binding="JSONRPC", *, version="1.0", token="admin", streaming=False
):
    token = sup.token if token == "admin" else token
    async with httpx2.AsyncClient(trust_env=False, timeout=60, verify=False) as http:
        resolver = A2ACardResolver(http, f"{sup.url}/agents/{agent}")
        card = await resolver.get_agent_card(http_kwargs={"headers": bearer(sup.token)})
        wanted = [i for i in card.supported_interfaces if i.protocol_version == version]
        card.ClearField("supported_interfaces")
        card.supported_interfaces.extend(wanted)
        config = ClientConfig(
            streaming=streaming,
            httpx_client=http,
            grpc_channel_factory=grpc.aio.insecure_channel,
            supported_protocol_bindings=[binding],
        )
        async with ClientFactory(config).create(card) as client:
            yield A2A(client, token)


@contextlib.asynccontextmanager
async def mcp_client(sup, path="/mcp", *, token="admin", mode="auto", headers=None):
    headers = bearer(sup.token if token == "admin" else token) | (headers or {})
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60, verify=False) as http,
        Client(streamable_http_client(sup.url + path, http_client=http), mode=mode) as client,
    ):
        yield client
