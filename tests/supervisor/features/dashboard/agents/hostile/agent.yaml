name: hostile
version: 1.0.0
description: Serves pages that try to use the operator's sign-in.
app: main:app
exports:
  - {name: page, handler: "main:page"}
