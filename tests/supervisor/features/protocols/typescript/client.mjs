// Usage: node client.mjs 1|2 URL TOKEN WORKSPACE. Prints what the calls gave, as JSON.
import { existsSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

const [major, url, token, workspace] = process.argv.slice(2);
const { Client, StreamableHTTPClientTransport } =
  major === "2"
    ? await import("@modelcontextprotocol/client")
    : {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      };

async function connect() {
  const client = new Client({ name: "test", version: "1.0.0" });
  const requestInit = { headers: { authorization: `Bearer ${token}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));
  await client.listTools(); // From now on it checks results against their schemas.
  return client;
}

async function fileAppears(name) {
  while (!existsSync(`${workspace}/${name}`)) await sleep(20);
}

function wait(client, gate, signal) {
  const call = { name: "wait", arguments: { gate } };
  return major === "2" ? client.callTool(call, { signal }) : client.callTool(call, undefined, { signal });
}

// Two clients with one token, whose calls have the same request id. Only one is aborted.
const [first, second] = [await connect(), await connect()];
const abort = new AbortController();
const aborted = wait(first, `a${major}`, abort.signal).catch(() => "aborted");
await fileAppears(`a${major}.begun`);
const kept = wait(second, `b${major}`);
await fileAppears(`b${major}.begun`);
abort.abort();
await fileAppears(`a${major}.cancelled`);
writeFileSync(`${workspace}/b${major}`, "");

const results = { aborted: await aborted, kept: (await kept).structuredContent };
for (const name of ["reading", "ratio", "times"]) {
  results[name] = (await first.callTool({ name, arguments: {} })).structuredContent;
}
await Promise.all([first.close(), second.close()]);
console.log(JSON.stringify(results));
