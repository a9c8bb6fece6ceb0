name: caller
version: 1.0.0
calls: [echo]
exports:
  - name: time_calls
    handler: caller_agent:time_calls
