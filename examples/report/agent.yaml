name: report
version: 1.0.0
description: Describes a text, with the help of word-count.
exports:
  - name: describe
    handler: main:describe
calls: [word-count]
