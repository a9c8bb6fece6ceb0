name: word-count
version: 1.0.0
description: Counts words. The report agent calls it.
exports:
  - name: count
    handler: main:count
resources: {cpu: 0.25, memory: 128MB}
network: false
