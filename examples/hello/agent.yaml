name: hello
version: 1.0.0
description: The smallest agent there is.
exports:
  - name: greet
    handler: main:greet
