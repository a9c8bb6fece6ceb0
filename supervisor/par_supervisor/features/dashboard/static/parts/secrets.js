// An agent's secrets. A value can be set, and never read.

import { el } from "../lib/dom.js";
import { actionButton, confirmed, showFailure } from "./dialogs.js";
import { field, loading, textInput } from "./listing.js";
import { badge, button, card, empty } from "./widgets.js";

export function secretsCard(name, { signal, operate }) {
  let stored = [];
  let etag;
  const list = el("div");
  const key = textInput({ required: true, pattern: "[A-Za-z_][A-Za-z0-9_]*", placeholder: "API_KEY", title: "Letters, digits and _" });
  // A text area, since an input would drop the line breaks of a PEM key.
  const value = el("textarea", { class: "masked", required: true, rows: 1, autocomplete: "off", spellcheck: "false" });
  const refresh = () => load(`v1/agents/${name}/secrets`);
  const send = (secret, options) => operate({ path: `/secrets/${secret}`, ...options }).finally(refresh);

  function row(secret, isSet) {
    const fill = () => {
      key.value = secret;
      value.focus();
    };
    const shown = etag;
    const remove = () => send(secret, { method: "DELETE", etag: shown, doing: `Removing ${secret} from`, done: `Removed ${secret} from` });
    return el("li", {}, el("code", {}, secret), isSet
      ? actionButton("Remove", remove, `Remove ${secret} from ${name}? The workers that hold it are stopped.`)
      : [badge("missing"), button("Set", fill)]);
  }
  const load = loading(list, signal, ({ secrets, missing }) => {
    stored = secrets;
    const rows = [...missing.map((secret) => row(secret, false)), ...secrets.map((secret) => row(secret, true))];
    return rows.length ? el("ul", { class: "secrets" }, rows) : empty("It has no secrets.");
  });

  async function onsubmit(event) {
    event.preventDefault();
    const [secret, body] = [key.value, { value: value.value.replace(/\r?\n$/, "") }];
    if (stored.includes(secret) && !(await confirmed("Replace", `Replace ${secret} of ${name}? Its old value can't be brought back.`))) return;
    try {
      await send(secret, { method: "PUT", body, doing: `Storing ${secret} for`, done: `Stored ${secret} for` });
      key.value = value.value = "";
    } catch (error) {
      showFailure("Store secret", error);
    }
  }
  const form = el("form", { class: "stack", onsubmit }, field("Secret's name", key), field("Secret's value", value), el("button", {}, "Store secret"));
  let seen;
  function update(agent) {
    etag = agent.etag;
    if (seen !== etag + agent.state) refresh();
    seen = etag + agent.state;
  }
  return { node: card("Secrets", el("div", { class: "stack" }, list, form)), update };
}
