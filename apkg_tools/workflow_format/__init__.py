"""workflow.yaml: what it may hold, and its checks. Running it is the worker's job."""
