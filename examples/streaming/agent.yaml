name: streaming
version: 1.0.0
description: Sends a text back word by word.
exports:
  - name: words
    handler: main:words
