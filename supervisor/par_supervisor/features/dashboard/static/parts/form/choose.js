// Picks the field that suits a schema. The schema is an agent's, so it may be odd, huge or endless.

import { isContent, isRecord } from "../results/kinds.js";
import { listField, mappingField, modelField, optionalModelField } from "./collections.js";
import { optionsOf, scalarField } from "./scalars.js";
import { fileField, filesField } from "./uploads.js";

const MOST_FIELDS = 100;
const MOST_ROWS = 200;
const FILE_FACTS = ["filename", "mime_type"];

const few = (value) => Object.keys(value).length <= MOST_ROWS;

/** Follows references, and takes `X | None` as X. */
export function simplified(given, root) {
  let schema = isRecord(given) ? given : {};
  for (let turn = 0; turn < 8; turn++) {
    const { $ref, anyOf, ...rest } = schema;
    const options = Array.isArray(anyOf) ? anyOf.filter((option) => option?.type !== "null") : [];
    const types = Array.isArray(schema.type) ? schema.type.filter((type) => type !== "null") : [];
    if ($ref) schema = { ...root.$defs?.[String($ref).replace("#/$defs/", "")], ...rest };
    else if (options.length === 1) schema = { ...options[0], ...rest, nullable: anyOf.length > 1 };
    else if (types.length === 1) schema = { ...schema, type: types[0], nullable: schema.type.length > 1 };
    else return options.length ? { ...schema, nullable: anyOf.length > options.length } : schema;
  }
  return schema;
}

export function isModel({ properties, additionalProperties }) {
  const number = Object.keys(properties ?? {}).length;
  return number ? number <= MOST_FIELDS : additionalProperties === false;
}

/** What `fileField` needs to know, if the schema is that of `bytes`, `Binary` or `str | Binary`. */
function asFile(schema, root) {
  const options = Array.isArray(schema.anyOf) ? schema.anyOf.map((option) => simplified(option, root)) : [schema];
  const names = Object.keys(options.find((option) => option.properties?.base64)?.properties ?? {});
  const extras = names.filter((name) => name !== "base64");
  if (!names.length || !extras.every((name) => FILE_FACTS.includes(name))) return null;
  return { asText: options.some(({ type }) => type === "string"), extras };
}

/** Gives a function that makes fields. `budget` bounds those that are made at once, unasked. */
export function fieldMaker(form, depth = 0, budget = { left: MOST_FIELDS }) {
  return (given) => {
    const schema = simplified(given.schema, form.root);
    const spec = {
      ...given, schema, form,
      narrow: depth > 0,
      // The rows of a default may have defaults with rows, without end.
      prefill: depth < 2 && few(schema.default ?? {}) ? schema.default : undefined,
      make: fieldMaker(form, depth + 1, budget),
      makeRow: (row) => fieldMaker(form, depth + 1)(row),
    };
    const make = choose(spec, budget.left-- > 0);
    // A value that its field could not hold is shown as JSON, and so is not lost.
    return make ? make(spec) : scalarField({ ...spec, schema: { description: schema.description, onlyJson: true } });
  };
}

function choose({ name, schema, required, initial, form }, hasRoom) {
  // An empty field stands for null only where that is what it sends, or the default.
  if (initial === null && !(required ? schema.nullable : schema.default === null)) return null;
  const holds = (test) => initial == null || test(initial);
  const file = asFile(schema, form.root);
  if (file) return holds((value) => (file.asText ? isContent(value) : value.base64)) && ((spec) => fileField(spec, file));
  if (isModel(schema)) return holds(isRecord) && (required && !schema.nullable && hasRoom ? modelField : optionalModelField);
  if (schema.type === "array" && !schema.prefixItems) return holds((value) => Array.isArray(value) && few(value)) && listField;
  if (schema.type === "object" && !schema.properties) {
    const values = simplified(schema.additionalProperties, form.root);
    if (asFile(values, form.root)?.asText || (name === "files" && [undefined, "string"].includes(values.type))) {
      return holds((value) => isRecord(value) && Object.values(value).every(isContent)) && filesField;
    }
    if (Object.keys(values).length) return holds((value) => isRecord(value) && few(value)) && mappingField;
  }
  const options = optionsOf(schema);
  if (options) return holds((value) => options.includes(value)) && scalarField;
  return (schema.type !== "string" || holds((value) => typeof value === "string" && (value || required))) && scalarField;
}
