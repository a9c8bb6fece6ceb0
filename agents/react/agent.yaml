name: react
version: 1.0.0
description: Investigates or changes a project step by step, and says what it could not verify.
exports:
  - name: run
    handler: par_react.main:run
    durable: runs
  - name: run_stream
    handler: par_react.main:run_stream
    durable: runs
calls: [python-exec]
model: gateway
resources: {cpu: 2, memory: 2GB}
timeout: 1h
environment:  # for the embedding model's download; filled through --pass-env
  HF_ENDPOINT: "${HF_ENDPOINT:-https://huggingface.co}"
  HF_HUB_OFFLINE: "${HF_HUB_OFFLINE:-0}"
  HF_HUB_DISABLE_XET: "${HF_HUB_DISABLE_XET:-1}"
  HF_HUB_DOWNLOAD_TIMEOUT: "${HF_HUB_DOWNLOAD_TIMEOUT:-60}"
  HF_HUB_ETAG_TIMEOUT: "${HF_HUB_ETAG_TIMEOUT:-60}"
