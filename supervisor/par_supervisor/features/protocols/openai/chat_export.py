"""What an agent's `chat` export takes, known without waking the agent."""

import contextlib

from par_supervisor.agents.agent import ManagedAgent
from par_supervisor.agents.status import AgentStatus
from par_wire.errors import AgentError

_CONVERSATION = frozenset({"messages", "message"})


def chat_export(agent: ManagedAgent) -> tuple[str, frozenset[str]]:
    """Its name and its parameters. One that names none, as a command's may, gets both forms."""
    name = agent.revision.manifest.chat or ""
    agent.catalogue.public_export(name)
    schema = agent.catalogue.reported.get(name, {}).get("input_schema", {})
    parameters: frozenset[str] = frozenset()
    with contextlib.suppress(TypeError, AttributeError):  # An author's schema may be anything.
        parameters = frozenset(schema.get("properties", ()))
        if not parameters and schema.get("additionalProperties") is not False:
            return name, _CONVERSATION
    if not parameters & _CONVERSATION:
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
