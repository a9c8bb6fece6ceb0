// Makes a form's fields from a JSON Schema, and marks what is wrong at each.

import { el } from "../lib/dom.js";
import { parseJson } from "../lib/streams.js";
import { fieldMaker, isModel, simplified } from "./form/choose.js";
import { modelFields } from "./form/collections.js";
import { clearProblems } from "./form/frame.js";
import { isRecord } from "./results/kinds.js";
import { button } from "./widgets.js";

/** Gives {node, toggle, read, mark, setSchema}. `name` labels a value that is not a model. */
export function schemaForm(firstSchema, { name = "input", required = false } = {}) {
  const node = el("div", { class: "schema-form", ondrop, ondragover });
  let reading = Promise.resolve();
  const form = { root: firstSchema, drops: new WeakMap(), wait: (work) => (reading = Promise.all([reading, work])) };
  let [top, asJson] = [null, false];

  function draw(initial) {
    const [schema, make] = [simplified(form.root, form.root), fieldMaker(form)];
    const isObject = [undefined, "object"].includes(schema.type);
    if (asJson) top = make({ name, schema: { onlyJson: true }, required, initial });
    else if (isModel(schema) && (initial === undefined || isRecord(initial))) top = modelFields({ schema, initial, make });
    else top = make({ name, schema, required: required || !isObject, initial });
    node.replaceChildren(top.node);
    toggle.textContent = asJson ? "Edit as a form" : "Edit as JSON";
  }

  /** What is typed, right or wrong. */
  function draft() {
    const json = top.read();
    return json === undefined ? undefined : parseJson(json);
  }

  const toggle = button("", () => {
    clearProblems(node);
    const value = draft();
    if (asJson && showProblems()) return;
    asJson = !asJson;
    draw(value);
  }, "plain");

  /** Unfolds what is marked and goes to the first. Says whether there is any. */
  function showProblems() {
    const marked = [...node.querySelectorAll("[aria-invalid]")].filter((control) => !control.closest("[hidden]"));
    for (const details of node.querySelectorAll("details:has([aria-invalid])")) details.open = true;
    marked[0]?.focus();
    return marked.length > 0;
  }

  /** The value as JSON text, or null if a field is wrong. Optional fields that are empty are left out. */
  async function read() {
    await reading;
    clearProblems(node);
    const json = top.read() ?? "{}";
    return showProblems() ? null : json;
  }

  /** Marks the fields that a refusal names. Says whether all of its problems found a field. */
  function mark(error) {
    const placed = problemsOf(error).map(({ field, message }) => complainAt(top, String(field), String(message)));
    showProblems();
    return placed.length > 0 && placed.every(Boolean);
  }

  function setSchema(schema) {
    if (JSON.stringify(schema) === JSON.stringify(form.root)) return;
    const value = draft();
    form.root = schema;
    draw(value);
  }

  // A file that just misses its field goes to the form's first.
  const zoneAt = (target) => target.closest(".files") ?? [...node.querySelectorAll(".files")].find((zone) => !zone.closest("[hidden]"));
  function ondragover(event) {
    if (event.dataTransfer.types.includes("Files") && zoneAt(event.target)) event.preventDefault();
  }
  function ondrop(event) {
    if (!event.dataTransfer.types.includes("Files") || !zoneAt(event.target)) return;
    event.preventDefault();
    form.drops.get(zoneAt(event.target))(event.dataTransfer);
  }

  draw();
  return { node, toggle, read, mark, setSchema };
}

/** Pydantic's problems are listed. A JSON Schema's one problem ends with its place, as `at $.a[0]`. */
function problemsOf({ code, message, details }) {
  if (code !== "invalid_input") return [];
  if (Array.isArray(details)) return details.filter(isRecord);
  const [, problem, place] = /^.*?: (.*), at \$(\S*?)\.?(?: .*)?$/s.exec(message) ?? [];
  return problem ? [{ field: place.replace(/\['?(.*?)'?\]/g, ".$1").slice(1), message: problem }] : [];
}

/** Goes down by names and not by dots, since a key such as `a.csv` has one. */
function complainAt(field, path, message) {
  const [name, child] = (field.children?.() ?? [])
    .filter(([name]) => path === name || path.startsWith(`${name}.`))
    .sort(([a], [b]) => b.length - a.length)[0] ?? [];
  if (child) return complainAt(child, path.slice(name.length + 1), message);
  field.complain?.(`${path && `${path}: `}${message.replace(/\.?$/, ".")}`);
  return Boolean(field.complain);
}
