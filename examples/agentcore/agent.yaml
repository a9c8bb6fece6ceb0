name: agentcore
version: 0.1.0
command: [python, agent.py]
port: 8080
health: /ping
exports:
- {name: invoke, path: /invocations}
environment:
  AWS_EC2_METADATA_DISABLED: 'true'
