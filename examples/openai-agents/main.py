"""Ordinary OpenAI Agents SDK agents, whose tool is another PAR agent."""

# The SDK is installed at deploy. In a checkout, mypy takes the folder `agents` for it.
# mypy: disable-error-code="import-not-found, attr-defined"

import json
import os
from functools import cache

from openai import AsyncOpenAI

from agents import Agent, OpenAIChatCompletionsModel, RunConfig, Runner, function_tool
from par_worker import AgentError, current_context


async def count_words(text: str) -> str:
    """Count the words in a text."""
    return json.dumps(await current_context().call("word-count", "count", {"text": text}))


editor = Agent(
    name="editor",
    handoff_description="Answers questions about the wording of a text.",
    instructions="Answer questions about the given text. Count with your tool, never by eye.",
    tools=[function_tool(count_words)],
)
reception = Agent(
    name="reception",
    instructions="Hand questions about a text to the editor. Answer any other briefly.",
    handoffs=[editor],
)


@cache
def run_config() -> RunConfig:
    """`model: true` passes the supervisor's settings in. This takes the first of each list."""
    url, name, key = (
        os.environ.get(variable, "").partition(",")[0].strip()
        for variable in ("MODEL_ENDPOINTS", "MODEL_NAME", "MODEL_API_KEYS")
    )
    if not (url and name):
        message = "Set MODEL_ENDPOINTS and MODEL_NAME for the supervisor."
        raise AgentError("model_not_configured", message, 503)
    client = AsyncOpenAI(base_url=url, api_key=key or "none")
    return RunConfig(model=OpenAIChatCompletionsModel(name, client))


async def ask(question: str) -> dict[str, str]:
    """Answer a question, and say which of the two agents did."""
    result = await Runner.run(reception, question, run_config=run_config())
    return {"answer": result.final_output, "answered_by": result.last_agent.name}
