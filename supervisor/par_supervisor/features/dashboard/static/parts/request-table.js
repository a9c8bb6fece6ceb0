// Recent requests, a page at a time, with a box that opens one by its id.

import { remember } from "../lib/address.js";
import { get } from "../lib/api.js";
import { el, redrawing } from "../lib/dom.js";
import { duration, time } from "../lib/format.js";
import { badge, button, choice, empty, failure } from "./widgets.js";

const COLUMNS = ["Request", "Status", "Took", "From", "Started"];
const KINDS = [["", "All requests"], ["failed", "Failed"], ["slow", "Slow (1 s or more)"]];

export function requestLink(id, label = id) {
  return el("a", { href: `#/requests/${id}` }, label);
}

export function statusBadge({ status, state, failed }) {
  if (state) return badge(state);
  const tone = status >= 500 ? "bad" : failed ? "warning" : status < 400 ? "good" : "quiet";
  return el("span", { class: `badge ${tone}` }, status === 499 ? "caller left" : String(status));
}

export const callName = ({ agent, name }) => (name ? `${agent}/${name}` : `${agent} (own route)`);

/** Without `agent`, of the fleet. Call `update` to read it again. */
export function requestTable(agent, { signal, query }) {
  let cursors = query.get("pages")?.match(/\d+/g) ?? []; // Where each page after the first begins.
  let [next, asked] = [null, 0];
  const turnTo = (wanted) => {
    [cursors, next] = [wanted, null];
    remember({ only: only.value, pages: cursors.join("-") });
    read();
  };
  const only = choice("Show", KINDS, () => turnTo([]));
  only.value = KINDS.some(([key]) => key === query.get("only")) ? query.get("only") : "";
  const [body, nothing] = [el("tbody"), el("div", {}, empty("Loading…"))];
  const table = el("table", { class: "requests", hidden: true },
    el("thead", {}, el("tr", {}, COLUMNS.map((name) => el("th", { scope: "col" }, name)))), body);
  const showRows = redrawing(body, (requests) => requests.map(row));
  const showNothing = redrawing(nothing, (it) => it && (it.message ? failure(it) : empty(it)));
  const newer = button("Newer", () => turnTo(cursors.slice(0, -1)));
  const older = button("Older", () => next && turnTo([...cursors, next]));
  const pager = el("footer", { hidden: true }, newer, older);

  async function read() {
    const filters = Object.entries({ agent, only: only.value, before: cursors.at(-1) }).filter(([, value]) => value);
    const turn = ++asked;
    try {
      const page = await get(`v1/requests?${new URLSearchParams(filters)}`, signal);
      if (turn !== asked) return;
      next = page.next;
      showRows(page.requests);
      table.hidden = !page.requests.length;
      showNothing(table.hidden && `No ${only.value} request is recorded.`);
      newer.ariaDisabled = cursors.length ? null : "true";
      older.ariaDisabled = next ? null : "true";
      pager.hidden = !next && !cursors.length;
    } catch ({ status, code, message }) {
      if (status) showNothing({ status, code, message });
    }
  }
  return {
    node: el("section", { class: "card flush", "aria-label": "Recent requests" },
      el("header", {}, lookUp(), only), table, nothing, pager),
    // The rows hold still while the reader is among them.
    update: () => body.matches(":hover, :focus-within") || read(),
  };
}

function lookUp() {
  const id = el("input", {
    "aria-label": "Request or run id", placeholder: "Request or run id", autocomplete: "off", required: true,
    pattern: String.raw`\s*[\w.:\-]{1,128}\s*`, title: "Letters, digits and . : _ -",
  });
  const open = (event) => {
    event.preventDefault();
    location.hash = `#/requests/${id.value.trim()}`;
  };
  return el("form", { class: "look-up", onsubmit: open }, id, el("button", {}, "Open"));
}

function row(call) {
  return el("tr", {},
    el("th", { scope: "row" }, requestLink(call.request_id, callName(call)),
      el("small", { class: call.error && "trouble" }, call.error?.split("\n")[0] ?? call.request_id)),
    el("td", { class: "state" }, statusBadge(call)),
    el("td", { "data-label": "Took" }, duration(call.duration_ms / 1000)),
    el("td", { "data-label": "From" }, call.caller ?? call.route),
    el("td", { "data-label": "Started" }, time(call.started_at)));
}
