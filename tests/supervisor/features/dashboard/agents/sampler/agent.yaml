name: sampler
version: 1.0.0
description: <img src=x onerror="window.injected = 1">
model: true
resources: {cpu: 0.5, memory: 256MB}
exports:
  - {name: echo, handler: "main:echo"}
  - {name: draw, handler: "main:draw"}
  - {name: say, handler: "main:say"}
  - {name: anything, handler: "main:anything"}
  - {name: tree, handler: "main:tree"}
  - {name: ask, handler: "main:ask"}
  - {name: crash, handler: "main:crash"}
  - {name: hidden, handler: "main:say", internal: true}
schedules: [{cron: "0 3 29 2 *", timezone: Europe/Oslo, export: ask}]
