name: langgraph-calculator
version: 1.0.0
description: A LangGraph graph in which a model answers questions with a calculator.
exports:
  - name: ask
    handler: main:ask
  - name: steps
    handler: main:steps
model: gateway
dependencies: ["langgraph>=1.3,<2", "langchain-openai>=1.8,<2"]
environment: {LANGSMITH_TRACING: "false"}
