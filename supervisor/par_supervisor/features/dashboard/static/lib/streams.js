// Reads replies as they arrive. EventSource can't send a token, so events are parsed here.

import { ApiError } from "./api.js";

/** Keeps integers past 2^53 exact, where the browser can. */
export function parseJson(text) {
  return JSON.parse(text, (_, value, context) => {
    const rounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return rounded && context ? JSON.rawJSON(context.source) : value;
  });
}

/** Yields the lines that each chunk completes. */
export async function* lineBatches(reply) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = chunk.value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    if (lines.length) yield lines;
  }
}

/** Yields {event, id, data} up to `done`, and throws at `error` or if the stream is cut off. */
export async function* events(reply) {
  let fields = {};
  for await (const lines of lineBatches(reply)) {
    for (const line of lines) {
      const name = /^(event|id|data): /.exec(line);
      if (name) fields[name[1]] = line.slice(name[0].length);
      if (line || fields.data === undefined) continue;
      const data = parseJson(fields.data);
      if (fields.event === "done") return;
      if (fields.event === "error") throw new ApiError(data.status, data.error);
      yield { ...fields, data };
      fields = {};
    }
  }
  throw new ApiError(0, { message: "The stream was cut off." });
}

/**
 * For a stream that stays open: also aborts when the tab is hidden. A browser makes only six
 * connections to one server, so six tabs with a stream each would block every other request.
 */
export function untilHidden(signal) {
  const hidden = new AbortController();
  const either = AbortSignal.any([signal, hidden.signal]);
  document.addEventListener("visibilitychange", () => document.hidden && hidden.abort(), { signal: either });
  if (document.hidden) hidden.abort();
  return either;
}

/** Resolves after that long, or at once when the signal aborts. */
export function pause(milliseconds, signal) {
  return new Promise((resolve) => {
    const end = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", end);
      resolve();
    };
    const timer = setTimeout(end, signal.aborted ? 0 : milliseconds);
    signal.addEventListener("abort", end);
  });
}
