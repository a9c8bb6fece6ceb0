name: desk
version: 1.0.0
chat: talk
exports:
  - {name: sheets, handler: "main:sheets"}
  - {name: order, handler: "main:order"}
  - {name: give, handler: "main:give"}
  - {name: stream, handler: "main:stream"}
  - {name: fail, handler: "main:fail"}
  - {name: refund, handler: "main:refund", durable: true}
  - {name: pose, handler: "main:pose", durable: true}
  - {name: talk, handler: "main:talk"}
