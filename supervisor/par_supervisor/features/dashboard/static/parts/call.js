// Calls an export from a form, and shows the answer as it arrives.

import { get, request } from "../lib/api.js";
import { el, redrawing, setChildren, setText } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { events, parseJson } from "../lib/streams.js";
import { streamView, valueView } from "./output.js";
import { schemaForm } from "./schema-form.js";
import { button, card, choice, empty, failure, prose } from "./widgets.js";

const JSON_BODY = { "content-type": "application/json" };

export function callCard(agent, signal) {
  const body = el("div", { class: "stack" });
  const showExports = redrawing(body, (exports) => {
    if (!exports.length) return empty("It has no export to call.");
    // Forms are kept, so that a look at another export loses nothing that was typed.
    const forms = [];
    const slot = el("div");
    const show = () => setChildren(slot, (forms[picker.value] ??= exportForm(agent, exports[picker.value], signal)));
    const picker = choice("Export", exports.map(({ name }, index) => [index, name]), show);
    show();
    return [picker, slot];
  });
  let described;
  async function update({ digest, state }) {
    // Schemas are known once a worker has started, so they may change with the state.
    if (described === digest + state) return;
    described = digest + state;
    try {
      showExports((await get(`agents/${agent}`, signal)).exports);
    } catch {
      described = null; // The next poll tries again.
    }
  }
  return { node: card("Call an export", body), update };
}

function exportForm(agent, { name, description, input_schema }, pageSignal) {
  const fields = schemaForm(input_schema);
  const [answer, status] = [el("div", { class: "stack answer" }), el("span", { class: "muted", role: "status" })];
  let call = null;
  const cancel = button("Cancel", () => call.abort());
  cancel.hidden = true;

  async function attempt(act) {
    if (call || !form.reportValidity()) return;
    call = new AbortController();
    const began = performance.now();
    cancel.hidden = false;
    answer.replaceChildren();
    setText(status, "Calling…");
    try {
      await act(AbortSignal.any([pageSignal, call.signal]));
      setText(status, `Done in ${duration((performance.now() - began) / 1000)}`);
    } catch (error) {
      setText(status, call.signal.aborted ? "Cancelled" : "");
      if (!call.signal.aborted) answer.append(failure(error));
    }
    if (document.activeElement === cancel) submit.focus();
    cancel.hidden = true;
    call = null;
  }

  async function callNow(signal) {
    const path = `agents/${agent}/exports/${encodeURIComponent(name)}`;
    const reply = await request(path, { method: "POST", headers: JSON_BODY, body: fields.read(), signal });
    if (!reply.headers.get("content-type")?.startsWith("text/event-stream")) {
      answer.append(valueView(parseJson(await reply.text())));
      return;
    }
    const stream = streamView();
    answer.append(stream.node);
    for await (const { data } of events(reply)) stream.add(data);
  }

  async function startRun(signal) {
    const body = `{"agent": ${JSON.stringify(agent)}, "export": ${JSON.stringify(name)}, "input": ${fields.read()}}`;
    const reply = await request("v1/runs", { method: "POST", headers: JSON_BODY, body, signal });
    location.hash = `#/runs/${(await reply.json()).id}`;
  }

  const submit = el("button", { class: "primary", title: "Ctrl+Enter" }, "Call");
  const form = el("form", {
    class: "stack",
    novalidate: true,
    onsubmit(event) {
      event.preventDefault();
      attempt(callNow);
    },
    onkeydown(event) {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) attempt(callNow);
    },
  },
  description && el("p", { class: "muted prose" }, prose(description)),
  fields.node,
  el("div", { class: "actions" }, submit, button("Run in background", () => attempt(startRun)), cancel, status),
  answer);
  return form;
}
