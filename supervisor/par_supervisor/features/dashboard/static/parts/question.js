// A question that a run waits on, with a form for its answer. What is typed outlives the page.

import { request } from "../lib/api.js";
import { el, setChildren } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { kept } from "../lib/kept.js";
import { ignoreDoubleClicks } from "./clicks.js";
import { schemaForm } from "./schema-form.js";
import { button, failure } from "./widgets.js";

/** `question` is an item of GET /v1/questions. `onAnswered()` is called once the answer is taken. */
export function questionView(question, onAnswered) {
  const { name, by, until, may_answer } = question;
  const form = may_answer && kept(`question ${question.run} ${question.id}`, () => answerForm(question));
  if (form) [form.onAnswered, form.node.inert] = [onAnswered, false];
  return el("div", { class: "stack question" },
    el("p", { class: "prose asked" }, question.question),
    el("small", {}, `${name} · for ${by === "approver" ? "an approver" : "the run's caller"}`, until && ` · until ${format.time(until)}`),
    form ? form.node : el("p", { class: "muted" }, by === "approver"
      ? ["It needs an admin who did not start the run, or a token from ",
        el("code", {}, `par-supervisor token create LABEL --approve ${question.agent}`)]
      : "Only whoever started the run, or an admin, can answer."));
}

function answerForm(question) {
  const { run, id, schema } = question;
  const fields = schema.type !== "boolean" && schemaForm(schema, { name: "answer", required: true });
  const problem = el("div");
  let [sending, edited] = [false, false];

  async function send(read) {
    if (sending) return;
    sending = true;
    problem.replaceChildren();
    try {
      const json = await read();
      if (json === null) return;
      const headers = { "content-type": "application/json" };
      await request(`v1/runs/${run}/answer`, { method: "POST", headers, body: `{"id": ${id}, "value": ${json}}` });
      edited = false;
      form.onAnswered();
    } catch (error) {
      if (!(fields && fields.mark(error))) setChildren(problem, failure(error));
    } finally {
      sending = false;
    }
  }

  const actions = el("div", { class: "actions" }, fields
    ? [el("button", { class: "primary", title: "Ctrl+Enter" }, "Send answer"), fields.toggle]
    : [button("Yes", () => send(() => "true"), "primary"), button("No", () => send(() => "false"))]);
  // On a run's page, the next question may come up under the pointer. It must not get the second click.
  ignoreDoubleClicks(actions);
  const node = el("form", {
    class: "stack",
    novalidate: true,
    oninput: () => (edited = true),
    onsubmit(event) {
      event.preventDefault();
      send(fields.read);
    },
    onkeydown(event) {
      if (fields && event.key === "Enter" && (event.ctrlKey || event.metaKey)) send(fields.read);
    },
  }, fields?.node, actions, problem);
  const form = { node, unsaved: () => edited && !node.inert };
  return form;
}
