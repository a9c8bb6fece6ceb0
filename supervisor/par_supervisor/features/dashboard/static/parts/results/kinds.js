// Tells what a JSON value stands for: a file, an image or a table.

// A browser runs no script in an SVG that is shown by <img>.
const IMAGE_TYPES = new Map([
  ["png", "image/png"], ["jpg", "image/jpeg"], ["jpeg", "image/jpeg"], ["gif", "image/gif"],
  ["webp", "image/webp"], ["svg", "image/svg+xml"],
]);
const MOST_COLUMNS = 60;

export const isRecord = (value) => Boolean(value) && typeof value === "object" && !Array.isArray(value) && !JSON.isRawJSON?.(value);
export const isScalar = (value) => !isRecord(value) && !Array.isArray(value);
export const isBinary = (value) => typeof value?.base64 === "string";
export const isContent = (value) => typeof value === "string" || isBinary(value);

/** The files in a value, each as {name, content, image}. `image` is a media type. */
export function filesIn(value, key = "file") {
  if (isScalar(value)) return [];
  const named = [value.filename, value.name, value.path].find((name) => typeof name === "string");
  if (isBinary(value)) return [file(named ?? key, value, value.mime_type)];
  if (isArtifact(value)) return [file(value.filename, value.code)];
  if (isFolder(value, key)) return Object.entries(value).map(([path, content]) => file(path, content));
  return Object.entries(value).flatMap(([name, inner]) => filesIn(inner, Array.isArray(value) ? `${key}-${Number(name) + 1}` : name));
}

const isArtifact = (value) => typeof value?.filename === "string" && typeof value.code === "string";
const isFolder = (value, key) => key === "files" && isRecord(value) && Object.values(value).every(isContent);

/** Whether `filesIn` shows all that there is to see of it. */
export function isOnlyFiles(value, key) {
  if (isScalar(value) || !Object.keys(value).length) return false;
  const said = ["base64", "mime_type", "filename", "language", "code", "type"];
  const isFile = (item) => (isBinary(item) || isArtifact(item)) && Object.keys(item).every((name) => said.includes(name));
  return isFolder(value, key) || [value].flat().every(isFile);
}

function file(name, content, type) {
  const ending = [...IMAGE_TYPES].find(([, known]) => known === type)?.[0];
  const image = ending ? type : IMAGE_TYPES.get(/\.(\w+)$/.exec(name.toLowerCase())?.[1]);
  return { name: ending && !name.includes(".") ? `${name}.${ending}` : name, content, image };
}

/** Gives {columns, rows, index, shape} for a DataFrame, or for a list of flat records. */
export function asTable(value) {
  if (Array.isArray(value)) {
    if (!value.length || !value.every(isFlat)) return null;
    const columns = [...new Set(value.flatMap(Object.keys))];
    const cell = (record, name) => (Object.hasOwn(record, name) ? record[name] : undefined);
    return columns.length > MOST_COLUMNS ? null : { columns, rows: value.map((record) => columns.map((name) => cell(record, name))) };
  }
  const rows = value?.rows ?? value?.data;
  const parts = ["type", "shape", "columns", "index", "rows", "data", "text"];
  if (!Array.isArray(value?.columns) || !Array.isArray(rows) || !rows.every(Array.isArray)) return null;
  return Object.keys(value).every((name) => parts.includes(name)) ? { ...value, rows } : null;
}

/** A record that reads well as a table's row. */
export function isFlat(value) {
  const isBrief = (inner) => isScalar(inner) || JSON.stringify(inner).length <= 80;
  return isRecord(value) && !isBinary(value) && !isArtifact(value) && Object.keys(value).length > 0 && Object.values(value).every(isBrief);
}
