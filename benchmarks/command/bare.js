// The least that a Node server can do for a call: parse the JSON, check it and send it back.
require("node:http")
  .createServer((request, response) => {
    const chunks = [];
    request.on("data", (chunk) => chunks.push(chunk));
    request.on("end", () => {
      const { text, count } = JSON.parse(Buffer.concat(chunks));
      response.statusCode = typeof text === "string" ? 200 : 422;
      response.setHeader("content-type", "application/json");
      response.end(JSON.stringify({ text, count }));
    });
  })
  .listen(process.env.PORT, "127.0.0.1");
