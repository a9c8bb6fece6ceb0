// Fields with one control: a choice, text, a number, or JSON.

import { el } from "../../lib/dom.js";
import { single, TYPED } from "./frame.js";

const NUMBERS = { integer: /^-?(0|[1-9]\d*)$/, number: /^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?$/ };
const ADVICE = { integer: "Enter a whole number, like 42.", number: "Enter a number, like 0.5." };
const FORMATS = { date: "2030-01-31", "date-time": "2030-01-31T09:00:00Z", time: "09:00:00" };

const plain = (value) => (typeof value === "string" ? value : JSON.stringify(value));

export function optionsOf(schema) {
  const options = schema.type === "boolean" ? [true, false] : "const" in schema ? [schema.const] : schema.enum;
  return Array.isArray(options) ? options : null;
}

export function scalarField(spec) {
  const { schema, required, initial } = spec;
  const { control, kind, toJson, problemWith, show = plain } = controlFor(schema);
  if (initial !== undefined && (initial !== null || show !== plain)) control.value = show(initial);
  // For a required field, empty means null if that is allowed, or else the empty string.
  const whenEmpty = !required ? undefined : schema.nullable ? "null" : kind === "text" ? '""' : undefined;
  control.required = required && whenEmpty === undefined;
  const field = single(spec, control, kind, control.tagName === "TEXTAREA" && !spec.narrow && (required || schema.default == null));
  function read() {
    const { value } = control;
    const problem = value === "" ? control.required && "This is required." : problemWith?.(value);
    if (problem) field.complain(problem);
    // What is wrong is read as text, so that it survives a change of view.
    return value === "" ? whenEmpty : problem ? JSON.stringify(value) : toJson(value);
  }
  return { ...field, read };
}

function controlFor(schema) {
  const placeholder = schema.default == null ? "" : plain(schema.default);
  const box = (example) => el("textarea", { rows: 1, ...TYPED, placeholder: placeholder || example });
  const same = (json) => json;
  const options = optionsOf(schema);
  if (options) {
    const control = el("select", {},
      el("option", { value: "" }, placeholder && `default (${placeholder})`),
      options.map((option) => el("option", { value: JSON.stringify(option) }, plain(option))));
    return { control, kind: "choice", toJson: same, show: (value) => (value === null ? "" : JSON.stringify(value)) };
  }
  if (schema.type === "string") {
    return { control: box(FORMATS[schema.format]), kind: "text", toJson: (value) => JSON.stringify(value) };
  }
  if (schema.type === "integer" || schema.type === "number") {
    const problemWith = (value) => !NUMBERS[schema.type].test(value.trim()) && ADVICE[schema.type];
    return { control: el("input", { ...TYPED, placeholder }), kind: schema.type, toJson: same, problemWith };
  }
  if (schema.type || schema.onlyJson) {
    const show = (value) => JSON.stringify(value, null, 2);
    return { control: box({ array: "[…]", object: "{…}" }[schema.type]), kind: "JSON", toJson: same, problemWith: jsonProblem, show };
  }
  // With no type to go by, a word needs no quotes. What begins as JSON does must be JSON.
  const problemWith = (text) => /^\s*[[{]/.test(text) && jsonProblem(text);
  const isWords = (value) => typeof value === "string" && value && jsonProblem(value) && !problemWith(value);
  return {
    control: box(), kind: "text or JSON", problemWith,
    toJson: (text) => (jsonProblem(text) ? JSON.stringify(text) : text),
    show: (value) => (isWords(value) ? value : JSON.stringify(value)),
  };
}

function jsonProblem(text) {
  try {
    JSON.parse(text);
    return "";
  } catch (error) {
    return `This is not JSON. ${error.message}`;
  }
}
