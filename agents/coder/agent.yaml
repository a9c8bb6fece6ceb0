name: coder
version: 1.0.0
description: Turns a request into Python files that were formatted, linted, type-checked and tested.
exports:
  - name: generate
    handler: par_coder.main:generate
  - name: generate_stream
    handler: par_coder.main:generate_stream
calls: [python-exec]
model: gateway
resources: {cpu: 2, memory: 1GB}
timeout: 30m  # the ceiling for a request's own timeout_ms
