// An agent's history.

import { el } from "../lib/dom.js";

export function historyTab() {
  return { node: el("div"), update() {} };
}
