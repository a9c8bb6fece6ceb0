"""The workflow engine. Only an agent that has a workflow loads it. See docs/workflows.md."""
