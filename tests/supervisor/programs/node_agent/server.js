// A Node server with no dependencies. Its routes, like Express's, ignore case and a last slash.
const crypto = require("node:crypto");
const fs = require("node:fs");
const http = require("node:http");
const net = require("node:net");
const { setTimeout: sleep } = require("node:timers/promises");

const workspace = process.env.WORKSPACE_PATH;
const exists = (name) => fs.existsSync(`${workspace}/${name}`);
const appears = async (name) => {
  while (!exists(name)) await sleep(10);
};
const outcome = (attempt) => {
  try {
    attempt();
    return "ok";
  } catch (error) {
    return error.code;
  }
};
const stream = (res, type) => res.writeHead(200, { "content-type": type });

const routes = {
  "/echo": (input) => input,
  "/secret": () => "for agents",
  "/about": (input, req) => ({
    pid: process.pid,
    cwd: process.cwd(),
    env: process.env,
    headers: req.headers,
    url: req.url,
    port: server.address().port,
    node: process.execPath,
  }),
  "/ping": () => {
    fs.appendFileSync(`${workspace}/pings`, "ping\n");
    return { status: exists("busy") ? "HealthyBusy" : "Healthy" };
  },
  "/record": ({ id }) => {
    fs.appendFileSync(`${workspace}/calls`, `${id}\n`);
    return { id, version: process.env.VERSION };
  },
  "/wait": async ({ file }, req, res) => {
    fs.writeFileSync(`${workspace}/${file}.begun`, "");
    res.on("close", () => fs.writeFileSync(`${workspace}/${file}.closed`, ""));
    await appears(file);
    return { pid: process.pid };
  },
  "/reply": ({ status, type, body, times }, req, res) => {
    res.writeHead(status, { "content-type": type }).end(body.repeat(times ?? 1));
  },
  "/status": (input, req, res) => (req.method === "GET" ? "up" : res.writeHead(405).end()),
  "/count": async ({ to, gate }, req, res) => {
    stream(res, "text/event-stream; charset=utf-8");
    for (let n = 1; n <= to; n++) {
      res.write(`data: {"n":\r\ndata: ${n}}\r\n\r\n`);
      if (gate) await appears(gate);
    }
    res.end();
  },
  "/forever": async (input, req, res) => {
    stream(res, "application/x-ndjson");
    while (!res.destroyed) {
      res.write(`${process.pid}\n`);
      await sleep(20);
    }
  },
  "/call": async ({ agent, name, input, headers, onward }, req) => {
    const passed = onward ? ["par-principal", "par-depth", "x-request-id"] : [];
    const reply = await fetch(`${process.env.PAR_URL}/agents/${agent}/exports/${name}`, {
      method: "POST",
      body: JSON.stringify(input ?? {}),
      headers: {
        authorization: `Bearer ${process.env.PAR_TOKEN}`,
        ...Object.fromEntries(Object.entries(req.headers).filter(([key]) => passed.includes(key))),
        ...headers,
      },
    });
    return { status: reply.status, text: await reply.text() };
  },
  "/connect": ({ port }) =>
    new Promise((resolve) => {
      const socket = net.connect({ port, host: "127.0.0.1", timeout: 1000 });
      const end = (how) => (socket.destroy(), resolve(how));
      socket.on("connect", () => end("ok")).on("timeout", () => end("timeout"));
      socket.on("error", (error) => end(error.code));
    }),
  "/read": ({ path }) => outcome(() => fs.readFileSync(path)),
  "/write": ({ path }) => outcome(() => fs.writeFileSync(path, "")),
  "/grow": async () => {
    for (const held = []; ; await sleep(1)) held.push(Buffer.alloc(2 ** 23, 1));
  },
  "/spin": () => {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0);
  },
  "/exit": ({ id }) => {
    fs.appendFileSync(`${workspace}/calls`, `${id}\n`);
    process.exit(7);
  },
};

const server = http.createServer(async (req, res) => {
  const chunks = [];
  for await (const chunk of req) chunks.push(chunk);
  const route = routes[new URL(req.url, "http://x").pathname.toLowerCase().replace(/\/$/, "")];
  if (!route) return res.writeHead(404).end("No such route");
  const result = await route(JSON.parse(Buffer.concat(chunks).toString() || "{}"), req, res);
  if (res.headersSent) return;
  res.setHeader("content-type", "application/json; charset=utf-8").end(JSON.stringify(result));
});

// A WebSocket that sends each short text message back.
server.on("upgrade", (req, socket) => {
  const key = `${req.headers["sec-websocket-key"]}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`;
  const accept = crypto.createHash("sha1").update(key).digest("base64");
  socket.write("HTTP/1.1 101 Switching Protocols\r\nupgrade: websocket\r\nconnection: upgrade\r\n");
  socket.write(`sec-websocket-accept: ${accept}\r\n\r\n`);
  socket.on("error", () => {});
  socket.on("data", (frame) => {
    const text = frame.subarray(6).map((byte, index) => byte ^ frame[2 + (index % 4)]);
    socket.write(Buffer.concat([Buffer.from([frame[0], text.length]), text]));
    if (frame[0] === 0x88) socket.end();
  });
});

process.on("SIGTERM", async () => {
  await sleep(50);
  fs.writeFileSync(`${workspace}/stopped-${process.pid}`, "");
  process.exit(0);
});

// On its fixed port it asks for every address, as such programs do.
const port = process.argv[2] ?? process.env.PORT;
server.listen(port, port === "8080" ? undefined : process.env.HOST, () => console.log("Listening"));
