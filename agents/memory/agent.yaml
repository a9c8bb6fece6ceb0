name: memory
version: 1.0.0
description: Stores text for each caller, and finds it again by meaning.
exports:
  - name: remember
    handler: par_memory.main:remember
  - name: recall
    handler: par_memory.main:recall
  - name: forget
    handler: par_memory.main:forget
  - name: status
    handler: par_memory.main:status
  - name: embed
    handler: par_memory.main:embed
    internal: true
resources: {memory: 1GB}
idle_timeout: 10m
settings:
  embedding_model: Xenova/all-MiniLM-L6-v2
  embedding_wait: 10
  shared_with: [orchestrator]  # these agents use their user's own memories
environment:  # for the embedding model's download; filled through --pass-env
  HF_ENDPOINT: "${HF_ENDPOINT:-https://huggingface.co}"
  HF_HUB_OFFLINE: "${HF_HUB_OFFLINE:-0}"
  HF_HUB_DISABLE_XET: "${HF_HUB_DISABLE_XET:-1}"
  HF_HUB_DOWNLOAD_TIMEOUT: "${HF_HUB_DOWNLOAD_TIMEOUT:-60}"
  HF_HUB_ETAG_TIMEOUT: "${HF_HUB_ETAG_TIMEOUT:-60}"
