// An agent's settings and limits, which an admin can override.

import { get } from "../lib/api.js";
import { el, setChildren } from "../lib/dom.js";
import { confirmed, showFailure } from "./dialogs.js";
import { field, textInput } from "./listing.js";
import { button, card, facts, failure } from "./widgets.js";

const SIZES = ["resources.memory", "resources.file_size"];
const TIMES = ["idle_timeout", "timeout", "cycle_pause"];

export function configCard(name, { signal, operate }) {
  // By key: the text that was typed, or null to go back to the package's value.
  const edits = new Map();
  let agent, values, overrides;
  const rows = el("div", { class: "config" });
  const key = textInput({ placeholder: "settings.style" });
  const value = textInput({ placeholder: "brief" });
  const form = el("form", { class: "stack", onsubmit: save }, rows,
    el("div", { class: "fields" }, field("Another key", key), field("Its value", value)),
    el("div", { class: "actions saving" },
      el("button", { class: "primary" }, "Review changes"), el("small", {}, "Write values as in agent.yaml.")));

  function row([path, text]) {
    const input = textInput({
      id: `config-${path}`, value: edits.get(path) ?? text, placeholder: "not set",
      oninput: () => (input.value === text ? edits.delete(path) : edits.set(path, input.value)),
    });
    // A whole mapping may have been set at once, and then only that can be unset.
    const source = Object.keys(overrides).find((set) => `${path}.`.startsWith(`${set}.`));
    const reset = source && button("Reset", () => apply(new Map([[source, null]])));
    if (reset) reset.ariaLabel = `Reset ${path}`;
    return el("div", { class: source ? "overridden" : null },
      el("label", { for: input.id }, path), input, reset || el("small", {}, "package"));
  }

  async function save(event) {
    event.preventDefault();
    const changes = new Map(edits);
    if (key.value.trim()) changes.set(key.value.trim(), value.value);
    if (!changes.size) return key.focus();
    if (!(await apply(changes))) return;
    edits.clear();
    key.value = value.value = "";
  }

  async function apply(changes) {
    const { etag, state } = agent;
    const effect = state === "stopped" ? `${name} stays stopped.` : `${name}'s workers are replaced. If the new ones don't start, nothing changes.`;
    const arrow = (path, text) => `${values.get(path) || "not set"} → ${text ?? "the package's value"}`;
    const question = el("div", { class: "stack" }, facts([...changes].map(([path, text]) => [path, arrow(path, text)])), el("p", {}, effect));
    if (!(await confirmed("Save", question))) return false;
    const body = Object.fromEntries(changes);
    return operate({ method: "PATCH", path: "/config", body, etag, doing: "Configuring", done: "Configured" })
      .catch((error) => showFailure("Save", error));
  }

  // Only a poll redraws the rows, so they are never ahead of the etag that a change carries.
  let asked;
  async function load(status) {
    const mine = (asked = status.etag);
    try {
      const config = await get(`v1/agents/${name}/config`, signal);
      if (mine !== asked) return;
      [agent, overrides] = [status, config.overrides];
      values = new Map(dotted(config.effective).map(([path, given]) => [path, asText(path, given)]));
      const focused = rows.contains(document.activeElement) && document.activeElement.parentNode.firstChild.htmlFor;
      setChildren(rows, [...values].map(row));
      if (focused) document.getElementById(focused)?.focus();
    } catch (error) {
      asked = null; // The next poll tries again.
      if (!values) setChildren(rows, failure(error));
    }
  }
  return { node: card("Config", form), update: (status) => status.etag !== asked && load(status) };
}

function dotted(mapping, prefix = "") {
  return Object.entries(mapping).flatMap(([key, value]) => {
    const nested = value?.constructor === Object && Object.keys(value).length;
    return nested ? dotted(value, `${prefix}${key}.`) : [[prefix + key, value]];
  });
}

function asText(path, value) {
  if (value === null) return "";
  if (SIZES.includes(path)) {
    const power = [3, 2, 1, 0].find((power) => value % 1024 ** power === 0);
    return `${value / 1024 ** power}${["B", "KB", "MB", "GB"][power]}`;
  }
  if (TIMES.includes(path)) return `${value}s`;
  return typeof value === "string" && !value.includes("\n") ? value : JSON.stringify(value);
}
