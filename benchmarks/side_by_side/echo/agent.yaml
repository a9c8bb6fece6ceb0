name: echo
version: 1.0.0
exports:
  - name: echo
    handler: echo_agent:echo
  - name: tokens
    handler: echo_agent:tokens
