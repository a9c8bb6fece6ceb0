// Makes form fields from a JSON Schema. Each is read as JSON text, so that long integers stay exact.

import { el } from "../lib/dom.js";
import { prose } from "./widgets.js";

const DEEPEST = 3;
const MOST_FIELDS = 100;
const MOST_IN_VIEW = 4;
const NUMBERS = { integer: /^-?(0|[1-9]\d*)$/, number: /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/ };
let nextId = 0;

/** Gives {node, read}. Optional fields that are left empty are not sent. */
export function schemaForm(root) {
  const form = { root, room: MOST_FIELDS };
  const schema = simplified(root, root);
  if (!hasFields(schema, form)) {
    const whole = field("input", { description: schema.description }, false, form, DEEPEST);
    return { node: whole.node, read: () => whole.read() ?? "{}" };
  }
  return objectFields(schema, form, 0);
}

function hasFields({ properties, additionalProperties }, form) {
  const number = Object.keys(properties ?? {}).length;
  return number ? number <= form.room : additionalProperties === false;
}

/** Follows references, and takes `X | None` as X. The schema is the agent's, so it may loop. */
function simplified(given, root) {
  let schema = { ...given };
  for (let turn = 0; turn < 8; turn++) {
    const { $ref, anyOf, ...rest } = schema;
    const options = Array.isArray(anyOf) ? anyOf.filter((option) => option?.type !== "null") : [];
    if ($ref) schema = { ...root.$defs?.[String($ref).replace("#/$defs/", "")], ...rest };
    else if (options.length === 1) schema = { ...options[0], ...rest, nullable: anyOf.length > 1 };
    else break;
  }
  return schema;
}

function objectFields(schema, form, depth) {
  const properties = Object.entries(schema.properties ?? {});
  form.room -= properties.length;
  const fields = properties.map(([name, property]) => {
    const required = Array.isArray(schema.required) && schema.required.includes(name);
    return { name, required, ...field(name, simplified(property, form.root), required, form, depth + 1) };
  });
  const inView = fields.filter(({ required }, index) => required || !index || fields.length <= MOST_IN_VIEW);
  const folded = fields.filter((entry) => !inView.includes(entry));
  const more = folded.length > 0 && el("details", {},
    el("summary", {}, `${folded.length} optional`), el("div", { class: "fields" }, folded.map(({ node }) => node)));
  if (more) more.addEventListener("invalid", () => (more.open = true), { capture: true });
  return {
    node: el("div", { class: "fields" }, inView.map(({ node }) => node), more),
    read() {
      const given = fields.map(({ name, read }) => [name, read()]).filter(([, json]) => json !== undefined);
      return `{${given.map(([name, json]) => `${JSON.stringify(name)}: ${json}`).join(", ")}}`;
    },
  };
}

function field(name, schema, required, form, depth) {
  if (required && !schema.nullable && depth < DEEPEST && schema.properties && hasFields(schema, form)) {
    const { node, read } = objectFields(schema, form, depth);
    return { node: el("fieldset", {}, el("legend", {}, name), node), read };
  }
  const id = `field-${nextId++}`;
  const { control, kind, toJson } = controlFor(schema);
  // For a required field, empty means null if that is allowed, or else the empty string.
  const whenEmpty = !required ? undefined : schema.nullable ? "null" : kind === "text" ? '""' : undefined;
  control.id = id;
  control.required = required && whenEmpty === undefined;
  if (schema.description) control.setAttribute("aria-describedby", `${id}-help`);
  const wide = control.tagName === "TEXTAREA" && (required || schema.default == null);
  return {
    node: el("div", { class: wide ? "field wide" : "field" },
      el("div", {}, el("label", { for: id }, name), el("small", {}, ` · ${kind}${required ? ", required" : ""}`)),
      control,
      schema.description && el("small", { id: `${id}-help` }, prose(String(schema.description)))),
    read: () => (control.value === "" ? whenEmpty : toJson(control.value)),
  };
}

function controlFor(schema) {
  const text = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const placeholder = schema.default == null ? "" : text(schema.default);
  const typed = { placeholder, autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  const options = schema.type === "boolean" ? [true, false] : "const" in schema ? [schema.const] : schema.enum;
  if (Array.isArray(options)) {
    const control = el("select", {},
      el("option", { value: "" }, placeholder && `default (${placeholder})`),
      options.map((option) => el("option", { value: JSON.stringify(option) }, text(option))));
    return { control, kind: "choice", toJson: (json) => json };
  }
  if (schema.type === "string") {
    return { control: el("textarea", { rows: 1, ...typed }), kind: "text", toJson: (value) => JSON.stringify(value) };
  }
  if (schema.type === "integer" || schema.type === "number") {
    const advice = schema.type === "integer" ? "Enter a whole number, like 42." : "Enter a number, like 0.5.";
    const control = checked(el("input", typed), (value) => (NUMBERS[schema.type].test(value.trim()) ? "" : advice));
    return { control, kind: schema.type, toJson: (json) => json };
  }
  const example = { array: "[…]", object: "{…}" }[schema.type];
  const control = el("textarea", { rows: 1, ...typed, placeholder: placeholder || example });
  return { control: checked(control, jsonProblem), kind: "JSON", toJson: (json) => json };
}

function checked(control, problemWith) {
  control.addEventListener("input", () => control.setCustomValidity(control.value && problemWith(control.value)));
  return control;
}

function jsonProblem(text) {
  try {
    JSON.parse(text);
    return "";
  } catch (error) {
    return `This is not JSON. ${error.message}`;
  }
}
