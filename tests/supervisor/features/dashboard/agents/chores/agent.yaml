name: chores
version: 1.0.0
workflow: workflow.yaml
