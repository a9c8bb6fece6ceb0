"""An A2A agent that is not PAR's: the SDK's own server, which neither streams nor knows exports."""

import asyncio
import contextlib
import socket
import threading

import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, AgentInterface, AgentSkill, Part
from starlette.applications import Starlette
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from tests.supervisor.features.protocols.kit import MAX_BODY

CARD = "/.well-known/agent-card.json"


class _Executor(AgentExecutor):
    async def execute(self, context, event_queue):
        text = context.get_user_input()
        if text == "hi":
            await event_queue.enqueue_event(new_text_message("hello"))
            return
        task = new_task_from_user_message(context.message)
        await event_queue.enqueue_event(task)
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        await asyncio.sleep(0.05)
        if text == "ask":
            await updater.requires_input(new_text_message("Which city?"))
            return
        if text == "files":
            await updater.add_artifact([Part(raw=b"x", filename="a.txt"), Part(url="file:///b")])
        else:
            await updater.add_artifact([Part(text=text), Part(text="!")])
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def _card(url, version):
    return AgentCard(
        name="foreign",
        description="For tests.",
        version="1",
        capabilities={},
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="talk", name="talk", description="Talks.", tags=["talk"])],
        supported_interfaces=[
            AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=version)
        ],
    )


@contextlib.contextmanager
def foreign_agent(elsewhere):
    """Yields its URL. Under it are /old (0.3), and /away, /moved, /junk and /huge, which fail."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        card = _card(f"{url}/rpc", "1.0")
        handler = DefaultRequestHandler(_Executor(), InMemoryTaskStore(), card)
        routes = [
            *create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=True),
            *create_agent_card_routes(card),
            *create_agent_card_routes(_card(f"{url}/rpc", "0.3"), card_url=f"/old{CARD}"),
            *create_agent_card_routes(_card(elsewhere, "1.0"), card_url=f"/away{CARD}"),
            Route(f"/moved{CARD}", lambda _: RedirectResponse(CARD)),
            Route(f"/junk{CARD}", lambda _: Response("<html>")),
            Route(f"/huge{CARD}", lambda _: Response(" " * (MAX_BODY + 1))),
        ]
        server = uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_level="error"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
