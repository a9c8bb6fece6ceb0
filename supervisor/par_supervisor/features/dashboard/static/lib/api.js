// Requests to the supervisor. The token is in this module's memory and nowhere else, because
// agents' pages share this origin's cookies and storage.

let token = null;
let session = null;

export class ApiError extends Error {
  constructor(status, { code, message, details }) {
    super(message);
    Object.assign(this, { status, code, details });
  }
}

/** Gives a signal that aborts at sign-out. */
export async function signIn(candidate) {
  if (!/^[!-~]+$/.test(candidate)) throw new ApiError(401, { message: "Not a token." });
  await send("v1/tokens", candidate, {});
  token = candidate;
  session = new AbortController();
  return session.signal;
}

export function signOut(reason = "") {
  token = null;
  session?.abort(new DOMException(reason, "AbortError"));
}

async function send(path, bearer, { headers, ...options }) {
  const reply = await fetch(path, {
    ...options,
    headers: { ...headers, authorization: `Bearer ${bearer}` },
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
  try {
    return await send(path, token, { signal: session.signal, ...options });
  } catch (error) {
    // Elsewhere, a 401 may be an agent's own.
    if (error.status === 401 && path.startsWith("v1/")) signOut("The token is no longer valid.");
    throw error;
  }
}

export async function get(path, signal = session.signal) {
  return (await request(path, { signal })).json();
}

export async function post(path, value) {
  const headers = { "content-type": "application/json" };
  return (await request(path, { method: "POST", headers, body: JSON.stringify(value) })).json();
}
