name: web-app
version: 1.0.0
description: Its own FastAPI app, with a dependency.
app: main:app
dependencies: [python-slugify>=8]
exports:
  - name: slug
    handler: main:slug
