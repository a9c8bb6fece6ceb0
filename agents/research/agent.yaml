name: research
version: 1.0.0
description: Answers a question from the web, with a checked quote for each claim.
exports:
  - name: research
    handler: par_research.main:research
    durable: runs
model: gateway
resources: {memory: 1GB}
timeout: 15m
idle_timeout: 10m
