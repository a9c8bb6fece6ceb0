"""An agent with an OpenAI model. A function stands in for that model in each run."""

from pydantic_ai import Agent
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart
from pydantic_ai.models.function import AgentInfo, FunctionModel


async def shout(messages: list[ModelMessage], _: AgentInfo) -> ModelResponse:
    return ModelResponse([TextPart(messages[-1].parts[-1].content.upper())])


agent = Agent("openai:gpt-4o-mini")


async def answer(text: str) -> str:
    return str((await agent.run(text, model=FunctionModel(shout))).output)
