// Recent requests, and the timeline of one.

import { get } from "../lib/api.js";
import { el, redrawing } from "../lib/dom.js";
import { clock, cost, count, duration, time } from "../lib/format.js";
import { requestTable, statusBadge } from "../parts/request-table.js";
import { extent, timeline, tokens } from "../parts/timeline.js";
import { card, empty, failure, notice } from "../parts/widgets.js";

const OPEN = ["queued", "running", "paused", "waiting"];
// Workers report a moment late, so an ended request is read a few times more.
const FURTHER_READS = 3;

export function requestsPage(context) {
  const table = requestTable("", context);
  context.fleet.watch(context.signal, table.update);
  return [el("div", { class: "heading" }, el("h1", {}, "Requests")), table.node];
}

export function requestPage(id, { fleet, signal }) {
  const [summary, trouble, log] = [el("div", { class: "summary" }), el("div", {}, empty("Loading…")), el("div", { class: "stack" })];
  const bars = timeline(signal);
  const content = el("div", { class: "stack", hidden: true }, card("Timeline", bars.node), card("Log lines", log));
  const showSummary = redrawing(summary, ([ending, facts]) => [statusBadge(ending), el("span", { class: "muted" }, facts)]);
  const showTrouble = redrawing(trouble, (it) => it && (it.cut
    ? notice("warning", `Only ${count(it.cut)} of its entries are shown.`)
    : it.status === 404 ? empty(it.message) : failure(it)));
  const showLog = redrawing(log, logLines);
  let [reading, left] = [false, FURTHER_READS];

  fleet.watch(signal, async () => {
    if (reading || left < 0) return;
    reading = true;
    try {
      const { entries, usage, truncated, log } = await get(`v1/requests/${id}`, signal);
      const { status, state, failed, started_at } = entries.findLast((entry) => entry.depth === 0);
      const spent = entries.some((entry) => entry.usage) && [`tokens: ${tokens(usage)}`, usage.cost != null && `cost ${cost(usage.cost)}`];
      const facts = [time(started_at), duration(extent(entries).length / 1000), spent].flat().filter(Boolean);
      showSummary([{ status, state, failed }, facts.join(" · ")]);
      showTrouble(truncated && { cut: entries.length });
      bars.update(entries);
      showLog(log);
      content.hidden = false;
      // Until its first call ends, a request has only the entries beneath that.
      const underWay = entries.some((it) => OPEN.includes(it.state) || (!it.depth && (it.caller || it.kind === "model")));
      left = underWay ? FURTHER_READS : left - 1;
    } catch ({ status, code, message }) {
      if (status) showTrouble({ status, code, message });
    }
    reading = false;
  });
  return [el("div", { class: "heading" }, el("h1", {}, "Request ", el("code", {}, id)), summary), trouble, content];
}

function logLines(lines) {
  if (!lines.length) return empty("Its agents logged nothing meanwhile.");
  const width = Math.max(...lines.map(({ agent }) => agent.length));
  return [
    el("div", { class: "console request-log", tabindex: 0, role: "group", "aria-label": "Its log lines" },
      lines.map(({ time, agent, text, certain }) => el("div", {},
        el("span", { class: "muted" }, `${clock(time)} ${agent.padEnd(width)} ${certain ? " " : "~"} `),
        el("span", {}, text)))),
    lines.some((line) => !line.certain) && el("small", {},
      "A line marked ~ is from the seconds in which this request ran, and may be another's. With ",
      el("code", {}, "serve --log-format json"), ", handlers' lines name their request."),
  ];
}
