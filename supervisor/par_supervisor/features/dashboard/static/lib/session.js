// Signing in and out. The session's key is kept in `history.state`, which outlasts a reload.
//
// Agents' pages share this origin, and with it cookies and every kind of storage. But a history
// entry's state is given only to the document of that entry.

import { ApiError, connect, disconnect, post, request, send } from "./api.js";

/** Who is signed in: {label, admin, manage, approve, open_mode}. */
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
  const key = given.content || history.state?.key;
  given.remove();
  history.replaceState(history.state, "", location.pathname + location.hash); // Without the link's code.
  if (key === "spent") throw new Error("That link was used, or is over 10 minutes old.");
  return key ? begin(key, true) : null;
}

async function begin(key, lasting) {
  me = await (await send("v1/session", key)).json();
  const signal = connect(key);
  // Over plain HTTP browsers ignore the opener policy, so an agent's page could go back to this
  // entry while it holds the tab.
  if (lasting && isSecureContext) {
    const keep = () => history.replaceState({ key }, "");
    for (const type of ["popstate", "hashchange"]) addEventListener(type, keep, { signal }); // Each link makes an entry.
    signal.addEventListener("abort", () => history.replaceState(null, ""));
    keep();
  } else {
    addEventListener("pagehide", () => disconnect(), { signal });
  }
  return signal;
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
export async function openSignedIn({ agent, hash = "" }) {
  const url = new URL((await post("v1/session/links", { agent })).url);
  open(agent ? url : location.pathname + url.search + hash, "_blank", "noopener,noreferrer");
}
