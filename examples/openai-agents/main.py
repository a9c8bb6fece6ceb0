"""Ordinary OpenAI Agents SDK agents, whose tool is another PAR agent."""

# The SDK is installed at deploy. In a checkout, mypy takes the folder `agents` for it.
# mypy: disable-error-code="import-not-found, attr-defined"

import json
import os

from agents import Agent, RunConfig, Runner, function_tool
from par_worker import current_context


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


async def ask(question: str) -> dict[str, str]:
    """Answer a question, and say which of the two agents did."""
    # `model: gateway` sets MODEL_NAME, and the address and key that the SDK looks for.
    config = RunConfig(model=os.environ["MODEL_NAME"])
    result = await Runner.run(reception, question, run_config=config)
    return {"answer": result.final_output, "answered_by": result.last_agent.name}
