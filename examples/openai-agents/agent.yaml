name: openai-agents-editor
version: 1.0.0
description: Two OpenAI Agents SDK agents with a handoff. Their tool calls the word-count example.
exports:
  - name: ask
    handler: main:ask
model: gateway
calls: [word-count]
dependencies: ["openai-agents>=0.28,<1"]
# Otherwise the SDK sends traces, prompts included, to OpenAI.
environment: {OPENAI_AGENTS_DISABLE_TRACING: "1"}
