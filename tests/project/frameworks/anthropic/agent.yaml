name: anthropic
version: 1.0.0
exports: [{name: ask, handler: "main:ask"}]
model: gateway
network: false
