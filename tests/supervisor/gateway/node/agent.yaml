name: express
version: 1.0.0
setup: npm install --ignore-scripts --no-audit --no-fund
command: [node, server.mjs]
exports: [{name: talk, path: /talk}]
chat: talk
network: false
