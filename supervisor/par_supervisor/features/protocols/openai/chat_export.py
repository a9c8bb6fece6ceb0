"""What an agent's `chat` export takes, known without waking the agent."""

import asyncio

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.catalogue import CONVERSATION
from par_supervisor.agents.status import AgentStatus
from par_wire.errors import AgentError


async def until_described(agent: ManagedAgent) -> None:
    """An export's parameters are unknown until a worker has reported them, at its first start."""
    if agent.record.package.exports is None:
        await agent.router.call(None, lambda _: asyncio.sleep(0))


def chat_export(agent: ManagedAgent) -> tuple[str, frozenset[str]]:
    """Its name and its parameters. One that names none, as a command's may, gets both forms."""
    name = agent.revision.manifest.chat or ""
    agent.catalogue.public_export(name)
    if (parameters := agent.catalogue.parameters(name)) is None:
        return name, CONVERSATION
    if not parameters & CONVERSATION:
        message = (
            f"{agent.name} can't chat, as its export {name!r} takes neither `messages` nor "
            "`message`. Add one of those parameters, or name another export in `chat`."
        )
        raise AgentError("invalid_chat_export", message, 500)
    return name, parameters


def warn_of_chat_export(agent: ManagedAgent, status: AgentStatus) -> None:
    if agent.revision.manifest.chat and agent.record.package.exports is not None:
        try:
            chat_export(agent)
        except AgentError as error:
            status.warnings.append(error.message)
