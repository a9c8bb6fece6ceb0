"""A graph of one node, with an OpenAI client that it never calls."""

from typing import TypedDict

from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph


class State(TypedDict):
    text: str


def shout(state: State) -> State:
    return {"text": state["text"].upper()}


model = ChatOpenAI(model="gpt-4o-mini")
graph = StateGraph(State).add_node(shout).add_edge(START, "shout").compile()


async def answer(text: str) -> str:
    return str((await graph.ainvoke({"text": text}))["text"])
