"""An ordinary LangGraph graph, which knows nothing of PAR."""

# The libraries are installed at deploy, so a checkout doesn't have them.
# mypy: disable-error-code="import-not-found"

import os
from typing import TypedDict

from langchain_openai import ChatOpenAI
from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt


class State(TypedDict, total=False):
    topic: str
    text: str
    feedback: str


async def draft(state: State) -> State:
    prompt = f"Write a short announcement about: {state['topic']}"
    if "feedback" in state:
        prompt += f"\n\nYour last draft:\n{state['text']}\n\nChange this: {state['feedback']}"
    reply = await ChatOpenAI(model=os.environ["MODEL_NAME"]).ainvoke(prompt)
    return {"text": reply.text}


def review(state: State) -> State:
    return {"feedback": interrupt(f"{state['text']}\n\nAnswer ok, or say what to change.")}


def after_review(state: State) -> str:
    return str(END) if state["feedback"].strip().lower() == "ok" else "draft"


builder = (
    StateGraph(State)
    .add_node("draft", draft)
    .add_node("review", review)
    .add_edge(START, "draft")
    .add_edge("draft", "review")
    .add_conditional_edges("review", after_review)
)
