import os

from pydantic_ai import Agent

agent = Agent(f"openai:{os.environ['MODEL_NAME']}")


async def ask(question: str) -> dict[str, str]:
    await agent.run(question)
    async with agent.run_stream(question) as result:
        return {"answer": await result.get_output()}
