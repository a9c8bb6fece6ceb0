// The runs of all agents.

import { remember } from "../lib/address.js";
import { el } from "../lib/dom.js";
import { agentChoice } from "../parts/listing.js";
import { runTable } from "../parts/run-table.js";
import { button, choice } from "../parts/widgets.js";

const STATES = ["queued", "running", "paused", "waiting", "succeeded", "failed", "cancelled", "interrupted", "skipped"];

export function runsPage({ fleet, signal, query }) {
  const filter = { agent: query.get("agent") ?? "", state: STATES.find((state) => state === query.get("state")) ?? "" };
  // Where each page after the first begins.
  let cursors = query.get("pages")?.match(/\d+/g) ?? [];
  let next = null;
  const table = runTable(signal, () => ({ ...filter, before: cursors.at(-1) }));
  const turnTo = (wanted) => {
    [cursors, next] = [wanted, null];
    older.ariaDisabled = "true"; // Until this page says where the next begins.
    remember({ ...filter, pages: cursors.join("-") });
    refresh();
  };
  const narrow = (key, value) => {
    filter[key] = value;
    turnTo([]);
  };
  const agents = agentChoice(fleet, signal, filter.agent, (agent) => narrow("agent", agent));
  const states = choice("State", [["", "All states"], ...STATES.map((state) => [state, state])], () => narrow("state", states.value));
  states.value = filter.state;
  const newer = button("Newer", () => turnTo(cursors.slice(0, -1)));
  const older = button("Older", () => next && turnTo([...cursors, next]));
  const pager = el("footer", { hidden: true }, newer, older);

  async function refresh() {
    const page = await table.refresh();
    if (!page) return;
    next = page.next;
    newer.ariaDisabled = cursors.length ? null : "true";
    older.ariaDisabled = next ? null : "true";
    pager.hidden = !next && !cursors.length;
  }
  fleet.watch(signal, refresh);
  return [
    el("div", { class: "heading" }, el("h1", {}, "Runs")),
    el("section", { class: "card flush", "aria-label": "All runs" }, el("header", {}, agents, states), table.node, pager),
  ];
}
