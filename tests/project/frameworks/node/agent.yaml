name: node
version: 1.0.0
setup: npm install --ignore-scripts --no-audit --no-fund
command: [node, server.mjs]
exports: [{name: ask, path: /ask}]
model: gateway
network: false
