from langgraph.graph import START, StateGraph

from tally.state import State


def add(state: State):
    return {"total": sum(state["numbers"])}


graph = StateGraph(State).add_node(add).add_edge(START, "add").compile()
