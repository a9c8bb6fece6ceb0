// Names a caller by its token's label, in place of `token:ID`.

import { get } from "../lib/api.js";
import { el } from "../lib/dom.js";
import { me } from "../lib/session.js";

const labels = new Map();
let reading = null;

/** Only an admin may list tokens, so others see the label of their own alone. */
export function callerName(principal) {
  const node = el("span", { title: principal }, principal === me.principal ? me.label : labels.get(principal) ?? principal);
  if (me.admin && principal.startsWith("token:") && !labels.has(principal)) {
    reading ??= readLabels().finally(() => (reading = null));
    reading.then(() => {
      if (!labels.has(principal)) labels.set(principal, principal); // It was revoked.
      node.textContent = labels.get(principal);
    }, () => {});
  }
  return node;
}

async function readLabels() {
  for (const { id, label } of (await get("v1/tokens")).tokens) labels.set(`token:${id}`, label);
}
