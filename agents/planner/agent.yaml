name: planner
version: 1.0.0
description: Breaks a goal down into calls to other agents, and checks the plan.
exports:
  - name: plan
    handler: par_planner.main:plan
calls: [research, coder, memory, react]  # It reads their exports, and calls none.
model: gateway
resources: {memory: 256MB}
timeout: 10m
idle_timeout: 5m
