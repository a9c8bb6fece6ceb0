// The cards beside an agent's page: versions, schedules, tokens, workers, limits and permissions.

import { el, redrawing } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { permissionFacts } from "./permissions.js";
import { canaryActions, rolloutFigures, versionFacts } from "./versions.js";
import { card, empty, facts } from "./widgets.js";

const LIMITS = {
  cpu: ["CPU", (value) => format.plural(value, "core")],
  memory: ["Memory", format.size],
  processes: ["Processes", format.count],
  open_files: ["Open files", format.count],
  file_size: ["File size", format.size],
};

const aside = (text) => el("span", { class: "muted" }, ` · ${text}`);

export function agentFacts(context) {
  const versions = [
    // Apart, so that the figures' changes don't replace a button that has the focus.
    [["name", "version", "digest", "previous_version", "state", "etag", "trying"], (agent) => versionFacts(agent, context)],
    [["canary", "guard"], rolloutFigures],
    [["name", "version", "etag", "trying"], (agent) => canaryActions(agent, context)],
  ].map(([keys, draw]) => part(keys, draw));
  const cards = [
    ["Schedules", ["schedules", "next_firing"], schedules],
    ["Token use", ["usage"], tokenUse],
    ["Workers", ["workers", "draining", "restarts", "trying"], workers],
    ["Limits per worker", ["limits"], limits],
    ["Permissions", ["permissions"], permissionFacts],
  ].map(([title, keys, draw]) => ({ title, ...part(keys, draw) }));
  return {
    node: el("div", { class: "stack" },
      card("Versions", el("div", { class: "stack" }, versions.map(({ node }) => node))),
      cards.map(({ title, node }) => card(title, node))),
    update(agent) {
      for (const { update } of [...versions, ...cards]) update({ ...agent, trying: agent.canary?.version });
    },
  };
}

/** A node that is redrawn when one of these keys of the status changes. */
function part(keys, draw) {
  const node = el("div", { class: "stack" });
  const show = redrawing(node, draw);
  return { node, update: (agent) => show(Object.fromEntries(keys.map((key) => [key, agent[key]]))) };
}

function schedules({ schedules: all, next_firing: next }) {
  if (!all.length) return next ? facts([["Next cycle", zoned(next)]]) : empty("It has no schedule.");
  return all.map((schedule) => facts([
    ["Export", schedule.export],
    ["When", [el("code", {}, schedule.cron), aside(schedule.timezone)]],
    ["Next", zoned(schedule.next_firing, schedule.timezone)],
    zoned(schedule.next_firing) !== zoned(schedule.next_firing, schedule.timezone) && ["Your time", zoned(schedule.next_firing)],
  ]));
}

/** In this zone or the browser's, and saying which. */
function zoned(iso, timeZone) {
  if (!iso) return format.NOTHING;
  try {
    return new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long", timeZone });
  } catch {
    return zoned(iso); // The browser does not know that zone.
  }
}

function tokenUse({ usage }) {
  if (!usage) return empty("It uses no model.");
  const row = (label, key, show) =>
    el("tr", {}, el("th", { scope: "row" }, label), [usage.today, usage.total].map((sum) => el("td", {}, show(sum[key]))));
  return el("table", { class: "figures" },
    el("thead", {}, el("tr", {}, el("td"), ["Today", "Total"].map((name) => el("th", { scope: "col" }, name)))),
    el("tbody", {},
      row("Requests", "requests", format.count),
      row("Input", "input_tokens", format.count),
      row("Output", "output_tokens", format.count),
      row("Cost", "cost", format.cost)));
}

function workers({ workers: serving, draining, restarts, trying }) {
  const row = (worker, note) =>
    [`pid ${worker.pid}`, [format.size(worker.memory_bytes), aside(`${worker.in_flight} in flight${note}`)]];
  return facts([
    !serving.length && ["Serving", "none"],
    ...serving.map((worker) => row(worker, trying ? `, ${worker.version}` : "")),
    ...draining.map((worker) => row(worker, ", draining")),
    ["Restarts", format.count(restarts)],
  ]);
}

function limits({ limits: all }) {
  return facts(Object.entries(LIMITS).map(([key, [label, show]]) => {
    const { value, enforced_by: mechanism } = all[key];
    return value && [label, [show(value), aside(mechanism === "none" ? "not enforced" : mechanism)]];
  }));
}
