name: builder
version: 1.0.0
description: Turns a sentence into an agent, and repairs code that fails.
exports:
  - {name: build, handler: "par_builder.main:build"}
  - {name: build_stream, handler: "par_builder.main:build_stream"}
  - {name: execute_with_recovery, handler: "par_builder.main:execute_with_recovery"}
  - {name: review_trial, handler: "par_builder.main:review_trial"}
  - {name: list_history, handler: "par_builder.main:list_history"}
  - {name: clear_history, handler: "par_builder.main:clear_history"}
calls: [coder, python-exec]
model: gateway
timeout: 30m
