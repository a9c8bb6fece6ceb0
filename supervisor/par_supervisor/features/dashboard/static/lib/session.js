// Signing in and out. The session's key is kept in `history.state`, which outlasts a reload.
//
// Agents' pages share this origin, and with it cookies and every kind of storage. But a history
// entry's state is given only to the document of that entry.

import { ApiError, connect, disconnect, post, request, send } from "./api.js";

const SECOND_HALF = "par-reload";
const HALF = 22; // Characters of a key. Either half alone leaves over 120 bits to guess.

/** Who is signed in: {principal, label, admin, manage, approve, open_mode}. */
export let me = null;

/** These give a signal that aborts at sign-out. */
export async function signIn(token) {
  if (!/^[!-~]+$/.test(token)) throw new ApiError(401, { message: "Not a token." });
  try {
    const { key } = await (await send("v1/session", token, { method: "POST" })).json();
    return await begin(key, true);
  } catch (error) {
    // On a full disk no session can be stored, and the dashboard is needed all the more.
    if (error.status >= 500) return begin(token, false);
    throw error;
  }
}

/** Takes up the session of a sign-in link, or the one from before a reload. Null if there is none. */
export async function resume() {
  const given = document.querySelector("meta[name=session]");
  const before = keyFromBefore();
  const key = given.content || before;
  given.remove();
  history.replaceState(history.state, "", location.pathname + location.hash); // Without the link's code.
  if (key === "spent") throw new Error("That link was used, or is over 10 minutes old.");
  return key ? begin(key, true) : null;
}

function keyFromBefore() {
  const { key, firstHalf } = history.state ?? {};
  if (!firstHalf) return key;
  const secondHalf = sessionStorage.getItem(SECOND_HALF);
  sessionStorage.removeItem(SECOND_HALF);
  return secondHalf && firstHalf + secondHalf;
}

async function begin(key, lasting) {
  me = await (await send("v1/session", key)).json();
  const signal = connect(key);
  if (lasting && isSecureContext) {
    keepInHistory({ key }, signal);
    signal.addEventListener("abort", () => history.replaceState(null, ""));
  } else {
    if (lasting) keepForReload(key, signal);
    addEventListener("pagehide", () => disconnect(), { signal });
  }
  return signal;
}

function keepInHistory(state, signal) {
  const keep = () => history.replaceState(state, "");
  for (const type of ["popstate", "hashchange"]) addEventListener(type, keep, { signal }); // Each link makes an entry.
  keep();
}

/**
 * Over plain HTTP browsers ignore the opener policy, so an agent's page could go back to this entry
 * while it holds the tab. The entry therefore gets half of the key. The other half is stored only
 * for the moment of a reload, when no other page is in the tab.
 */
function keepForReload(key, signal) {
  keepInHistory({ firstHalf: key.slice(0, -HALF) }, signal);
  addEventListener("pageswap", ({ activation }) => {
    if (activation?.navigationType === "reload") sessionStorage.setItem(SECOND_HALF, key.slice(-HALF));
  }, { signal });
}

export async function signOut() {
  try {
    await request("v1/session", { method: "DELETE" });
    disconnect();
  } catch (error) {
    disconnect(`The sign-out may not last, so close this tab. ${error.message}`);
  }
}

/** Opens a page of the dashboard, or with `agent` that agent's own page, in a new tab that is signed in. */
export async function openSignedIn({ agent, docs, hash = "" }) {
  const url = new URL((await post("v1/session/links", { agent, docs })).url);
  open(agent ? url : location.pathname + url.search + hash, "_blank", "noopener,noreferrer");
}
