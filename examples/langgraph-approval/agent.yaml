name: langgraph-approval
version: 1.0.0
description: A LangGraph graph that drafts an announcement, and waits for a person to approve it.
exports:
  - name: announce
    handler: main:announce
    durable: true
model: gateway
idle_timeout: 1m  # so that a long wait holds no worker
dependencies:
  - langgraph>=1.3,<2
  - langgraph-checkpoint-sqlite>=3.2,<4
  - langchain-openai>=1.8,<2
environment: {LANGSMITH_TRACING: "false"}
