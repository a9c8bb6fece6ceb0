"""A real MCP server in its own process, made with the mcp SDK.

    with McpServer(tmp_path) as server:
        ...  # server.url, server.calls(), server.kill(), server.start()

`sessions=True` makes it a server from before protocol 2026-07-28, which keeps sessions.
"""

import json
import socket
import subprocess
import sys
import time


class McpServer:
    def __init__(self, folder, *, page_size=100, sessions=False, token="", name="first"):
        self._log = folder / f"mcp-{name}.jsonl"
        self._log.touch()
        self._options = {"page_size": page_size, "sessions": sessions, "token": token, "name": name}
        self._port = 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def url(self):
        return f"http://127.0.0.1:{self._port}/mcp"

    def start(self):
        """Start, on the same port as before. Connections queue until the server is up."""
        with socket.create_server(("127.0.0.1", self._port)) as listener:
            self._port = listener.getsockname()[1]
            options = {**self._options, "fd": listener.fileno(), "log": str(self._log)}
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, json.dumps(options)],
                pass_fds=[listener.fileno()],
                stdout=subprocess.PIPE,
            )
        with self._process.stdout as output:
            assert output.readline() == b"ready\n"

    def kill(self):
        self._process.kill()
        self._process.wait()

    def requests(self):
        """Every request so far, across restarts, as {"method", "params"}."""
        return [json.loads(line) for line in self._log.read_text().splitlines()]

    def calls(self):
        """The names of the tools that were run."""
        return [each["params"]["name"] for each in self.requests() if each["method"] == "run"]

    def wait_for_call(self, name):
        deadline = time.monotonic() + 30
        while name not in self.calls():
            assert time.monotonic() < deadline, f"{name} was never called"
            time.sleep(0.02)


def serve(fd, log, page_size, sessions, token, name):
    import asyncio

    import uvicorn
    from mcp.server.mcpserver import Image, MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
    from mcp.types import ToolAnnotations
    from starlette.responses import Response

    def record(method, params=None):
        with open(log, "a") as file:
            file.write(json.dumps({"method": method, "params": params}) + "\n")

    class PagedServer(MCPServer):
        async def _handle_list_tools(self, ctx, params):
            page = await super()._handle_list_tools(ctx, params)
            start = int(params.cursor or 0) if params else 0
            end = start + page_size
            record("tools/list", {"start": start})
            page.next_cursor = str(end) if end < len(page.tools) else None
            page.tools = page.tools[start:end]
            return page

        async def call_tool(self, name, *args, **kwargs):
            record("run", {"name": name})
            return await super().call_tool(name, *args, **kwargs)

    server = PagedServer(name, log_level="CRITICAL")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @server.tool()
    def echo(value: dict[str, object]) -> dict[str, object]:
        """Return the object given."""
        return value

    @server.tool()
    def repeat(text: str, times: int) -> list[str]:
        """Return a list of copies."""
        return [text] * times

    @server.tool(structured_output=False)
    def whoami() -> str:
        """Name this server."""
        return name

    @server.tool()
    def picture() -> Image:
        """Return an image."""
        return Image(data=b"pixels", format="png")

    @server.tool()
    def fail() -> str:
        """Always fail."""
        raise ToolError("the mailbox is locked")

    @server.tool()
    async def wait(seconds: float) -> str:
        """Take a while."""
        await asyncio.sleep(seconds)
        return "waited"

    mcp_app = server.streamable_http_app()

    async def app(scope, receive, send):
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            if token and headers.get(b"authorization") != f"Bearer {token}".encode():
                return await Response(status_code=401)(scope, receive, send)
            if headers.get(b"mcp-method") == b"server/discover":
                record("connect")
                if sessions:
                    return await Response(status_code=400)(scope, receive, send)
            if scope["method"] == "DELETE":
                record("close")
        return await mcp_app(scope, receive, send)

    print("ready", flush=True)
    config = uvicorn.Config(app, log_level="critical", lifespan="on")
    uvicorn.Server(config).run(sockets=[socket.socket(fileno=fd)])


if __name__ == "__main__":
    serve(**json.loads(sys.argv[1]))
