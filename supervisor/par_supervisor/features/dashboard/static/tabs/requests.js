// An agent's requests.

import { el } from "../lib/dom.js";

export function requestsTab() {
  return { node: el("div"), update() {} };
}
