"""A stdio MCP server with no SDK, so that it can misbehave. It takes a protocol version."""

import json
import os
import sys
import time

VERSION = sys.argv[1]
STATELESS = VERSION == "2026-07-28"
PIXEL = {"type": "image", "mimeType": "image/png", "data": "aGk="}
MEDIA = [
    {"type": "text", "text": "Here"},
    PIXEL,
    {"type": "audio", "mimeType": "audio/wav", "data": "aGk="},
    {"type": "resource", "resource": {"uri": "note://a", "text": "A note"}},
]
NUMBER = {"type": "integer"}
ADD = {
    "name": "add",
    "description": "Add two numbers.",
    "annotations": {"readOnlyHint": True},
    "inputSchema": {"type": "object", "properties": {"a": NUMBER, "b": NUMBER}, "required": ["a"]},
    "outputSchema": {"type": "object", "properties": {"result": NUMBER}},
}
ODD = {"name": "odd", "annotations": 7, "inputSchema": {"type": "object", "$ref": "#/nowhere"}}
PLAIN = "admin.tools.list admin_tools_list media fail refuse wait freeze die mute big ask invalid"
PAGES = {
    None: {"tools": [ADD, ODD], "nextCursor": "2"},
    "2": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in PLAIN.split()]},
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value, **more):
    return {"content": [{"type": "text", "text": value}], **more}


def call(name, arguments):
    match name:
        case "add":
            total = arguments["a"] + arguments.get("b", 0)
            print("junk\n[1, 2]\n{'half'\nno line end", end="")
            return text(str(total), structuredContent={"result": total})
        case "media":
            return {"content": MEDIA}
        case "fail":
            return text("Out of paper", isError=True)
        case "refuse":
            raise LookupError
        case "wait":
            print("waiting", file=sys.stderr)
            return None
        case "freeze":
            time.sleep(1000)
        case "die":
            sys.exit("last words")
        case "mute":
            os.close(1)
            return None
        case "big":
            return {"content": [PIXEL | {"data": "aaaa" * arguments["size"]}]}
        case "ask":
            send(id="mine", method="sampling/createMessage", params={})
            return text(json.loads(input())["error"]["message"])
        case "invalid":
            return {"content": [{"type": "hologram"}]}
    return text(json.dumps({"name": name, "pid": os.getpid(), "cwd": os.listdir()}))


def answer(method, params):
    if STATELESS and "_meta" not in params:
        raise LookupError
    match method:
        case "initialize" | "server/discover":
            capabilities = {"tools": {}, "resources": {}, "prompts": {}}
            return {"protocolVersion": VERSION, "capabilities": capabilities, "instructions": "Hi"}
        case "tools/list":
            return PAGES[params.get("cursor")]
        case "tools/call":
            return call(params["name"], params["arguments"])
        case "resources/list":
            return {"resources": [{"uri": "note://a", "name": "a"}]}
        case "resources/read":
            size = {"note://a": 1, "note://big": 500_000}[params["uri"]]
            return {"contents": [{"uri": params["uri"], "text": "[x]" * size}]}
        case "prompts/list":
            return {"prompts": [{"name": "greet", "arguments": [{"name": "who"}]}]}
        case "prompts/get":
            content = {"type": "text", "text": f"Hello {params['arguments']['who']}"}
            return {"messages": [{"role": "user", "content": content}]}
    raise LookupError


for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        send(method="notifications/message", params={"level": "info", "data": request["method"]})
        continue
    try:
        if (result := answer(request["method"], request["params"])) is not None:
            send(id=request["id"], result=result)
    except LookupError:
        send(id=request["id"], error={"code": -32002, "message": "Not here"})
