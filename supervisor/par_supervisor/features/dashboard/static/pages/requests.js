// Recent requests, and the timeline of one.

import { el } from "../lib/dom.js";

export function requestsPage() {
  return [el("div", { class: "heading" }, el("h1", {}, "Requests"))];
}

export function requestPage(id) {
  return [el("div", { class: "heading" }, el("h1", {}, `Request ${id}`))];
}
