// The questions that wait for an answer.

import { el } from "../lib/dom.js";

export function inboxPage() {
  return [el("div", { class: "heading" }, el("h1", {}, "Inbox"))];
}
