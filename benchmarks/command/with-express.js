// The same with Express, as it comes.
const express = require("express");

express()
  .post("/echo", express.json(), ({ body: { text, count } }, response) => {
    response.status(typeof text === "string" ? 200 : 422).json({ text, count });
  })
  .listen(process.env.PORT, "127.0.0.1");
