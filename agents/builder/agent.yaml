name: builder
version: 1.0.0
description: Turns a sentence into an agent, and repairs code that fails.
exports:
  - {name: build, handler: "par_builder.main:build", durable: runs}
  - {name: build_stream, handler: "par_builder.main:build_stream", durable: runs}
  - {name: execute_with_recovery, handler: "par_builder.main:execute_with_recovery", durable: runs}
  - {name: review_trial, handler: "par_builder.main:review_trial", durable: runs}
  - {name: list_history, handler: "par_builder.main:list_history"}
  - {name: clear_history, handler: "par_builder.main:clear_history"}
calls: [coder, python-exec]
model: gateway
timeout: 30m
