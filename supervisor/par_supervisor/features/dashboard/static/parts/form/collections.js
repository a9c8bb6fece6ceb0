// Fields that hold others: models, lists and mappings. `spec.make` and `spec.makeRow` make the inner ones.

import { el } from "../../lib/dom.js";
import { button } from "../widgets.js";
import { changed, group, objectText, single, TYPED } from "./frame.js";

const MOST_IN_VIEW = 4;

/** A model's fields, with no frame. A value that the schema does not name gets a field too. */
export function modelFields({ schema, initial, make }) {
  const own = (object, name) => (Object.hasOwn(object ?? {}, name) ? object[name] : undefined);
  const names = new Set([...Object.keys(schema.properties ?? {}), ...Object.keys(initial ?? {})]);
  const fields = [...names].map((name, index) => {
    const required = Array.isArray(schema.required) && schema.required.includes(name);
    const field = make({ name, schema: own(schema.properties, name), required, initial: own(initial, name) });
    const inView = required || !index || names.size <= MOST_IN_VIEW || field.takeDrop || own(initial, name) !== undefined;
    return { name, field, inView };
  });
  const nodes = (wanted) => fields.filter(({ inView }) => Boolean(inView) === wanted).map(({ field }) => field.node);
  const folded = nodes(false);
  return {
    node: el("div", { class: "fields" }, nodes(true), folded.length > 0 &&
      el("details", {}, el("summary", {}, `${folded.length} optional`), el("div", { class: "fields" }, folded))),
    read: () => objectText(fields.map(({ name, field }) => [name, field.read()])),
    children: () => fields.map(({ name, field }) => [name, field]),
  };
}

export function modelField(spec) {
  const fields = modelFields(spec);
  return { ...fields, ...group({ ...spec, required: false }, "group", fields.node) };
}

/** Its fields are made when it is first ticked, since a model may contain itself. */
export function optionalModelField(spec) {
  const slot = el("div");
  const tick = el("input", { type: "checkbox", checked: spec.initial != null, onchange: show });
  let fields;
  function show() {
    if (tick.checked) slot.append((fields ??= modelFields(spec)).node);
    slot.hidden = !tick.checked;
  }
  show();
  return {
    ...group({ ...spec, required: false }, "optional group", slot, el("label", {}, tick, spec.name)),
    read: () => (tick.checked ? fields.read() : spec.required && spec.schema.nullable ? "null" : undefined),
    children: () => (tick.checked ? fields.children() : []),
  };
}

/** Rows that can be added and removed. `makeRow(value)` gives {node}. */
export function rowList(name, makeRow, adder) {
  const [rows, node] = [[], el("div", { class: "stack rows" })];
  const renumber = () => rows.forEach((row, index) => {
    row.remove.ariaLabel = `Remove ${name} ${index + 1}`;
    row.rename?.(`${name} ${index + 1}`);
  });
  function add(value) {
    const row = makeRow(value);
    row.remove = button("×", () => {
      rows.splice(rows.indexOf(row), 1);
      row.remove.parentNode.remove();
      renumber();
      adder.focus();
      changed(node);
    }, "remove");
    rows.push(row);
    node.append(el("div", { class: "row" }, row.node, row.remove));
    renumber();
    return row;
  }
  function addEmpty() {
    add().node.querySelector("input, select, textarea, button")?.focus();
    changed(node);
  }
  return { node, rows, add, addEmpty };
}

/** With no rows it is left out, unless that would mean a default with rows. */
function isLeftOut({ required, prefill, initial }, rows) {
  return !rows.length && !required && initial == null && !Object.keys(prefill ?? {}).length;
}

function growing(spec, kind, values, makeRow) {
  const adder = button("Add", () => list.addEmpty());
  adder.ariaLabel = `Add to ${spec.name}`;
  const list = rowList(spec.name, makeRow, adder);
  values.forEach((value) => list.add(value));
  return { rows: list.rows, frame: group(spec, kind, [list.node, adder]) };
}

export function listField(spec) {
  const values = [spec.initial, spec.prefill, []].find(Array.isArray);
  const { rows, frame } = growing(spec, "list", values, (initial) => {
    const field = spec.makeRow({ name: spec.name, schema: spec.schema.items, required: true, initial });
    function rename(name) {
      if (field.node.ariaLabel) field.node.ariaLabel = name;
      const title = field.node.querySelector("legend > label, :scope > div > label") ?? field.node.querySelector("legend");
      [...title.childNodes].find((node) => node instanceof Text).data = name;
    }
    return { node: field.node, field, rename };
  });
  return {
    ...frame,
    read: () => (isLeftOut(spec, rows) ? undefined : `[${rows.map(({ field }) => field.read() ?? "null").join(", ")}]`),
    children: () => rows.map(({ field }, index) => [String(index), field]),
  };
}

/** A box for a row's key. `readKey(others)` complains if it is empty or among the others. */
export function keyField(name, value) {
  const control = el("input", { ...TYPED, value });
  const field = single({ name, schema: {} }, control, "text");
  function readKey(others) {
    if (!control.value || others.has(control.value)) field.complain(`Give each its own ${name}.`);
    others.add(control.value);
    return control.value;
  }
  return { ...field, control, readKey };
}

export function mappingField(spec) {
  const { initial, schema } = spec;
  const { rows, frame } = growing(spec, "mapping", Object.entries(initial ?? spec.prefill ?? {}), ([name, value] = []) => {
    const key = keyField("key", name);
    const field = spec.makeRow({ name: "value", schema: schema.additionalProperties, required: true, initial: value });
    return { node: el("div", { class: "fields pair" }, key.node, field.node), key, field };
  });
  return { ...frame, ...keyedRows(spec, rows) };
}

/** The `read` and `children` of rows that are each {key, field}. */
export function keyedRows(spec, rows) {
  return {
    read() {
      const seen = new Set();
      return isLeftOut(spec, rows) ? undefined : objectText(rows.map(({ key, field }) => [key.readKey(seen), field.read()]));
    },
    children: () => rows.map(({ key, field }) => [key.control.value, field]),
  };
}
