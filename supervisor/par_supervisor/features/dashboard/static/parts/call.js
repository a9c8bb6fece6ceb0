// Calls an export from a form, and shows the answer as it arrives. Both outlive the page.

import { get, request } from "../lib/api.js";
import { el, redrawing, setChildren, setText } from "../lib/dom.js";
import { duration } from "../lib/format.js";
import { kept } from "../lib/kept.js";
import { events, parseJson } from "../lib/streams.js";
import { ignoreDoubleClicks } from "./clicks.js";
import { agentFailure, newRequestId, timelineLink } from "./failure.js";
import { valueView } from "./output.js";
import { streamView } from "./results/stream.js";
import { schemaForm } from "./schema-form.js";
import { button, card, choice, empty, prose } from "./widgets.js";

const JSON_BODY = { "content-type": "application/json" };

export function callCard(agent, signal) {
  const body = el("div", { class: "stack" });
  const chosen = kept(`export of ${agent}`, () => ({ name: null }));
  const showExports = redrawing(body, (exports) => {
    if (!exports.length) return empty("It has no export to call.");
    const slot = el("div");
    function show() {
      chosen.name = picker.value;
      const form = kept(`call ${agent} ${chosen.name}`, (session) => exportForm(agent, chosen.name, session));
      form.describe(exports[picker.selectedIndex]);
      setChildren(slot, form.node);
    }
    const picker = choice("Export", exports.map(({ name }) => [name, name]), show);
    picker.selectedIndex = Math.max(0, exports.findIndex(({ name }) => name === chosen.name));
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

function exportForm(agent, name, session) {
  const fields = schemaForm({});
  const [answer, status] = [el("div", { class: "stack answer" }), el("span", { class: "muted", role: "status" })];
  const [about, link] = [el("p", { class: "muted prose" }), el("span")];
  let [call, edits, sentEdits] = [null, 0, 0];
  const cancel = button("Cancel", () => call.abort());
  cancel.hidden = true;

  async function attempt(act) {
    if (call) return;
    call = new AbortController();
    const [input, id, began, sending] = [await fields.read(), newRequestId(), performance.now(), edits];
    if (input === null) {
      setText(status, "Correct the marked fields.");
      call = null;
      return;
    }
    cancel.hidden = false;
    answer.replaceChildren();
    link.replaceChildren();
    setText(status, "Calling…");
    try {
      await act(input, id, AbortSignal.any([session, call.signal]));
      sentEdits = sending;
      setText(status, `Done in ${duration((performance.now() - began) / 1000)}`);
    } catch (error) {
      if (call.signal.aborted) setText(status, "Cancelled");
      else if (fields.mark(error)) setText(status, "Correct the marked fields.");
      else {
        setText(status, "");
        answer.append(agentFailure(error, agent, id, session));
      }
    }
    if (document.activeElement === cancel) submit.focus();
    cancel.hidden = true;
    call = null;
  }

  async function callNow(body, id, signal) {
    const path = `agents/${agent}/exports/${encodeURIComponent(name)}`;
    setChildren(link, timelineLink(id));
    const reply = await request(path, { method: "POST", headers: { ...JSON_BODY, "x-request-id": id }, body, signal });
    if (reply.headers.get("content-type")?.startsWith("text/event-stream")) return showStream(reply);
    const value = parseJson(await reply.text());
    if (reply.status === 202 && /^run_\w+$/.test(value?.id)) showRun(value.id, `It is ${value.state}, and goes on as a run: `);
    else answer.append(valueView(value));
  }

  async function showStream(reply) {
    const stream = streamView();
    answer.append(stream.node);
    for await (const { data } of events(reply)) stream.add(data);
    stream.end();
  }

  const showRun = (id, text) => answer.append(el("p", {}, text, el("a", { href: `#/runs/${id}` }, id)));
  const startRun = (step) => async (input, _, signal) => {
    const body = `{"agent": ${JSON.stringify(agent)}, "export": ${JSON.stringify(name)}, "step": ${step}, "input": ${input}}`;
    const { id } = await (await request("v1/runs", { method: "POST", headers: JSON_BODY, body, signal })).json();
    showRun(id, "Started ");
    if (node.isConnected) location.hash = `#/runs/${id}`;
  };

  const submit = el("button", { class: "primary", title: "Ctrl+Enter" }, "Call");
  const stepwise = button("Step through", () => attempt(startRun(true)));
  const actions = el("div", { class: "actions" },
    submit, button("Run in background", () => attempt(startRun(false))), stepwise, cancel, status, link, fields.toggle);
  ignoreDoubleClicks(actions);
  const node = el("form", {
    class: "stack",
    novalidate: true,
    oninput: () => edits++,
    onchange: ({ isTrusted }) => isTrusted || edits++,
    onsubmit(event) {
      event.preventDefault();
      attempt(callNow);
    },
    onkeydown(event) {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) attempt(callNow);
    },
  }, about, fields.node, actions, answer);

  function describe({ description, input_schema, workflow }) {
    setChildren(about, prose(description));
    about.hidden = !description;
    stepwise.hidden = !workflow;
    fields.setSchema(input_schema);
  }
  return { node, describe, unsaved: () => Boolean(call) || edits > sentEdits };
}
