import express from "express";

const app = express();
// As Hono and others do, this routes by a URL made of the Host and the decoded path.
app.use((request, reply, next) => {
  const url = URL.canParse(`http://${request.headers.host}${request.url}`)
    ? new URL(`http://${request.headers.host}${decodeURIComponent(request.url)}`)
    : {};
  return url.pathname === "/secret" ? reply.json("SECRET") : next();
});
app.get(["/secret", "/webhook/secret"], (_, reply) => reply.json("SECRET"));
app.get("/open/{*rest}", (_, reply) => reply.json("OPEN"));
app.post("/webhook", express.raw({ type: () => true }), (request, reply) =>
  reply.json({
    body: request.body.toString("hex"),
    headers: Object.entries(request.headers),
    query: request.url.split("?")[1],
  }),
);
app.post("/talk", express.json(), ({ body }, reply) => {
  if (body.message === "plain") return reply.json({ text: `${body.messages.length} message` });
  reply.type("text/event-stream");
  for (const text of ["You ", `said ${body.message}`]) {
    reply.write(`data: ${JSON.stringify({ text })}\n\n`);
  }
  reply.end();
});
app.listen(process.env.PORT, "127.0.0.1");
