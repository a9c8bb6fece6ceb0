name: orchestrator
version: 1.0.0
description: Carries out a goal with a team of agents, and says what was and was not done.
exports:
  - name: run
    handler: par_orchestrator.main:run
    durable: true
  - name: chat
    handler: par_orchestrator.main:chat
    durable: true
chat: chat
calls: [planner, research, coder, memory, react]
budget: {tokens_per_run: 2000000, include_callees: true}
resources: {memory: 256MB}
timeout: 2h  # for one step, so it is above settings.task_timeout
idle_timeout: 5m
settings:
  success:  # These agents report a failure in their output, and raise no error.
    coder: {stop_reason: passed}
    react: {status: completed}
