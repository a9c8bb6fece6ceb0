// An agent's versions: rolling back, and trying a new one as a canary.

import { el } from "../lib/dom.js";
import { NOTHING, count, duration } from "../lib/format.js";
import { deploy } from "./deploy.js";
import { actionButton, openDialog } from "./dialogs.js";
import { field } from "./listing.js";
import { button, facts } from "./widgets.js";

export function versionFacts({ name, version, digest, previous_version: previous, state, etag, trying }, { fleet, operate }) {
  const hash = el("code", { title: digest }, digest.replace("sha256:", "").slice(0, 12));
  const effect = state === "stopped" ? "It is stopped now, and this starts it." : "A second rollback undoes it.";
  const rollBack = () => operate({ path: "/rollback", etag, doing: "Rolling back", done: "Rolled back" });
  return [
    facts([["Current", version], ["Digest", hash], ["Previous", previous ?? "none"]]),
    el("div", { class: "actions" },
      // With a canary, the same request would drop that instead.
      previous && !trying && actionButton(`Roll back to ${previous}`, rollBack, `Replace ${name} ${version} with ${previous}? ${effect}`),
      state !== "stopped" && button(trying ? "Change the canary" : "Try a canary", () => askForCanary(name, version, fleet))),
  ];
}

function askForCanary(name, version, fleet) {
  const file = el("input", { type: "file", required: true });
  const percent = el("input", { type: "number", required: true, min: 1, max: 99, value: 10 });
  const form = el("form", {
    class: "stack",
    onsubmit(event) {
      event.preventDefault();
      dialog.close();
      deploy(file.files[0], fleet, `?canary=${percent.valueAsNumber}`);
    },
  }, field("Package", file), field("Percent of calls", percent, `The rest still go to ${version}.`));
  const dialog = openDialog(`A canary of ${name}`, form,
    button("Not now", () => dialog.close()), button("Deploy canary", () => form.requestSubmit(), "primary"));
}

/** The new version beside the old: a canary, or an upgrade that PAR watches. */
export function rolloutFigures({ canary, guard }) {
  const watched = canary ?? guard;
  if (!watched) return null;
  const sides = [watched.baseline, watched];
  const row = (label, show) => el("tr", {}, el("th", { scope: "row" }, label), sides.map((side) => el("td", {}, show(side))));
  return el("table", { class: "figures" },
    el("thead", {}, el("tr", {}, el("td"), sides.map(({ version }) => el("th", { scope: "col" }, version)))),
    el("tbody", {},
      canary && row("Share", (side) => `${side === canary ? canary.percent : 100 - canary.percent}%`),
      row("Calls", ({ calls }) => count(calls)),
      row("Errors", ({ errors }) => count(errors)),
      row("Mean latency", ({ calls, mean_seconds }) => (calls ? duration(mean_seconds) : NOTHING))));
}

export function canaryActions({ name, version, etag, trying }, { operate }) {
  if (!trying) return null;
  const act = (path, doing, done) => () => operate({ path, doing, done, etag });
  return el("div", { class: "actions" },
    actionButton("Promote", act("/promote", "Promoting the canary of", "Promoted the canary of"),
      `Send all calls of ${name} to ${trying}, in place of ${version}?`, "primary"),
    actionButton("Drop canary", act("/rollback", "Dropping the canary of", "Dropped the canary of"),
      `Stop ${name} ${trying}, and send all calls to ${version}?`));
}
