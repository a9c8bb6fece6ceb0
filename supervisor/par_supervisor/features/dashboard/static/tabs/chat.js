// An agent's chat.

import { el } from "../lib/dom.js";

export function chatTab() {
  return { node: el("div"), update() {} };
}
