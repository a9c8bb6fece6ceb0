// Requests to the supervisor, each with the session's key as its bearer token.

let bearer = null;
let session = null;

export class ApiError extends Error {
  constructor(status, { code, message, details }) {
    super(message);
    Object.assign(this, { status, code, details });
  }
}

/** Sends this with each request from now on. Gives a signal that aborts at `disconnect`. */
export function connect(key) {
  bearer = key;
  session = new AbortController();
  return session.signal;
}

export function disconnect(reason = "") {
  bearer = null;
  session?.abort(new DOMException(reason, "AbortError"));
}

export async function send(path, token, { headers, ...options } = {}) {
  const reply = await fetch(path, {
    ...options,
    headers: { ...headers, authorization: `Bearer ${token}` },
    cache: "no-store", // Agents' pages could read a reply out of the browser's cache.
    credentials: "omit",
    redirect: "error", // An agent could otherwise send the token on to the management API.
  }).catch((error) => {
    throw options.signal?.aborted ? error : new ApiError(0, { message: "The supervisor does not answer." });
  });
  if (reply.ok) return reply;
  const body = await reply.json().catch(() => null);
  throw new ApiError(reply.status, body?.error ?? { message: `The answer was HTTP ${reply.status}.` });
}

export async function request(path, options = {}) {
  const { signal } = session;
  try {
    return await send(path, bearer, { signal, ...options });
  } catch (error) {
    // Elsewhere, a 401 may be an agent's own.
    if (error.status === 401 && path.startsWith("v1/") && !signal.aborted) disconnect("The session has ended. Sign in again.");
    throw error;
  }
}

export async function get(path, signal = session.signal) {
  return (await request(path, { signal })).json();
}

/** With an agent's `etag`, the supervisor refuses if the agent has changed since. */
export async function change(method, path, value, etag) {
  const headers = { "content-type": "application/json", ...(etag && { "if-match": `"${etag}"` }) };
  return (await request(path, { method, headers, body: JSON.stringify(value) })).json();
}

export function post(path, value) {
  return change("POST", path, value);
}
