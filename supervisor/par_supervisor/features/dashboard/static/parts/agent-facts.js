// The cards beside an agent's page: versions, schedules, tokens, workers, limits and permissions.

import { el, redrawing } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { actionButton } from "./dialogs.js";
import { card, empty, facts } from "./widgets.js";

const LIMITS = {
  cpu: ["CPU", (value) => format.plural(value, "core")],
  memory: ["Memory", format.size],
  processes: ["Processes", format.count],
  open_files: ["Open files", format.count],
  file_size: ["File size", format.size],
};

const aside = (text) => el("span", { class: "muted" }, ` · ${text}`);

/** `act(action)` posts an action for this agent. */
export function agentFacts(act) {
  const cards = [
    ["Versions", ["name", "version", "digest", "previous_version"], (agent) => versions(agent, act)],
    ["Schedules", ["schedules", "next_firing"], schedules],
    ["Token use", ["usage"], tokenUse],
    ["Workers", ["workers", "draining", "restarts"], workers],
    ["Limits per worker", ["limits"], limits],
    ["Permissions", ["permissions"], permissionFacts],
  ].map(([title, keys, draw]) => {
    const body = el("div", { class: "stack" });
    return { node: card(title, body), keys, show: redrawing(body, draw) };
  });
  return {
    node: el("div", { class: "stack" }, cards.map(({ node }) => node)),
    update(agent) {
      for (const { keys, show } of cards) show(Object.fromEntries(keys.map((key) => [key, agent[key]])));
    },
  };
}

function versions({ name, version, digest, previous_version: previous }, act) {
  const hash = el("code", { title: digest }, digest.replace("sha256:", "").slice(0, 12));
  const question = `Replace ${name} ${version} with ${previous}? A second rollback undoes it.`;
  return [
    facts([["Current", version], ["Digest", hash], ["Previous", previous ?? "none"]]),
    previous && actionButton(`Roll back to ${previous}`, () => act("rollback"), question),
  ];
}

function schedules({ schedules: all, next_firing: next }) {
  if (!all.length) return next ? facts([["Next cycle", format.time(next)]]) : empty("It has no schedule.");
  return all.map((schedule) => facts([
    ["Export", schedule.export],
    ["When", [el("code", {}, schedule.cron), aside(schedule.timezone)]],
    ["Next", format.time(schedule.next_firing)],
  ]));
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

function workers({ workers: serving, draining, restarts }) {
  const row = (worker, note) =>
    [`pid ${worker.pid}`, [format.size(worker.memory_bytes), aside(`${worker.in_flight} in flight${note}`)]];
  return facts([
    !serving.length && ["Serving", "none"],
    ...serving.map((worker) => row(worker, "")),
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

export function permissionFacts({ permissions: { calls, secrets, model, network, installs, anonymous } }) {
  const yesOrNo = (value) => (value ? "yes" : "no");
  return facts([
    ["May call", calls.includes("*") ? "every agent" : calls.join(", ") || "no agent"],
    ["Secrets", secrets.join(", ") || "none"],
    ["Model", model === "gateway" ? "through the gateway" : yesOrNo(model)],
    ["Network", Array.isArray(network) ? `only ${network.join(", ")}` : yesOrNo(network)],
    ["Installs packages", yesOrNo(installs)],
    ["Anonymous", yesOrNo(anonymous)],
  ]);
}
