"""`par-worker workflow`: the engine with no agent.yaml and no supervisor, as in a pod."""
