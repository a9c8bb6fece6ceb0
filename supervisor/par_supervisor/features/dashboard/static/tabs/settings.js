// An agent's config and secrets, and its removal.

import { el, redrawing } from "../lib/dom.js";
import { configCard } from "../parts/config.js";
import { actionButton } from "../parts/dialogs.js";
import { secretsCard } from "../parts/secrets.js";
import { card } from "../parts/widgets.js";

export function settingsTab(name, context) {
  const [config, secrets, removal] = [configCard, secretsCard, removalCard].map((make) => make(name, context));
  return {
    node: el("div", { class: "columns" }, config.node, el("div", { class: "stack" }, secrets.node, removal.node)),
    update: (agent) => [config, secrets, removal].forEach((part) => part.update(agent)),
  };
}

function removalCard(name, { operate, signal }) {
  const body = el("div", { class: "stack" });
  const show = redrawing(body, ({ version, etag }) => {
    const purge = el("input", { type: "checkbox" });
    const question = el("div", { class: "stack" },
      el("p", {}, `Remove ${name} ${version}, with its config, secrets and logs? This can't be undone.`),
      el("label", { class: "check" }, purge, "Delete its workspace too"));
    async function remove() {
      await operate({ method: "DELETE", path: `?purge=${purge.checked}`, etag, doing: "Removing", done: "Removed" });
      if (!signal.aborted) location.hash = "#/";
    }
    return [
      el("p", { class: "muted" }, "Stops it, and deletes its config, secrets and logs."),
      actionButton(`Remove ${name}`, remove, question, "danger"),
    ];
  });
  return { node: card("Removal", body), update: ({ version, etag }) => show({ version, etag }) };
}
