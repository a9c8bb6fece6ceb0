"""An ordinary LangGraph graph. Only `ask` and `steps`, at the end, are there for PAR."""

# The libraries are installed at deploy, so a checkout doesn't have them.
# mypy: disable-error-code="import-not-found"

import os
from collections.abc import AsyncIterator
from functools import cache
from typing import Any, Literal

from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

MOST_STEPS = 20


def calculate(a: float, operation: Literal["+", "-", "*", "/"], b: float) -> str:
    """Add, subtract, multiply or divide two numbers."""
    if operation == "/":
        return str(a / b) if b else "Division by zero has no result."
    return str({"+": a + b, "-": a - b, "*": a * b}[operation])


@cache
def model() -> Any:
    """`model: gateway` sets MODEL_NAME, and the address and key that the SDK looks for."""
    return ChatOpenAI(model=os.environ["MODEL_NAME"]).bind_tools([calculate])


async def think(state: MessagesState) -> dict[str, Any]:
    return {"messages": [await model().ainvoke(state["messages"])]}


graph = (
    StateGraph(MessagesState)
    .add_node("think", think)
    .add_node("tools", ToolNode([calculate]))
    .add_edge(START, "think")
    .add_conditional_edges("think", tools_condition)
    .add_edge("tools", "think")
    .compile()
    .with_config(recursion_limit=MOST_STEPS)
)


async def ask(question: str) -> dict[str, str]:
    """Answer a question that may need arithmetic."""
    state = await graph.ainvoke(MessagesState(messages=[HumanMessage(question)]))
    return {"answer": state["messages"][-1].text}


async def steps(question: str) -> AsyncIterator[dict[str, str]]:
    """The same, with what each node of the graph says, as it says it."""
    async for update in graph.astream(MessagesState(messages=[HumanMessage(question)])):
        for node, change in update.items():
            yield {"node": node, "text": change["messages"][-1].text}
