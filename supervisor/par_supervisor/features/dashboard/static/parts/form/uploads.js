// Fields that take files, by a drop or from the file picker.

import { el, setChildren } from "../../lib/dom.js";
import { contentOf, droppedFiles, sizeOf } from "../../lib/files.js";
import { button } from "../widgets.js";
import { keyedRows, keyField, rowList } from "./collections.js";
import { changed, clearProblems, group, TYPED } from "./frame.js";

/** Has the field give each file that it gets to `take(path, file)`. A call waits until they are read. */
function receiving(spec, field, picker, take) {
  function receive(coming) {
    clearProblems(field.node.parentNode);
    spec.form.wait((async () => {
      try {
        for (const [path, file] of await coming) await take(path, file);
      } catch (error) {
        field.complain(error.message);
      }
      changed(field.node);
    })());
  }
  picker.addEventListener("change", () => {
    receive([...picker.files].map((file) => [file.name, file]));
    picker.value = "";
  });
  field.node.classList.add("files");
  spec.form.drops.set(field.node, (transfer) => receive(droppedFiles(transfer)));
  return { ...field, takeDrop: true };
}

/** Paths, each with its text or {base64}. */
export function filesField(spec) {
  const picker = el("input", { type: "file", multiple: true, hidden: true });
  const choose = button("Choose files", () => picker.click());
  const list = rowList("file", ([path, content] = []) => {
    const key = keyField("path", path);
    const box = content === undefined && el("textarea", { rows: 2, ...TYPED, "aria-label": "content" });
    return {
      node: el("div", { class: "upload" }, key.node, box || el("small", {}, sizeOf(content))),
      key,
      field: { read: () => JSON.stringify(box ? box.value : content), complain: key.complain },
    };
  }, choose);
  Object.entries(spec.initial ?? {}).forEach((entry) => list.add(entry));
  const hint = el("div", { class: "actions" }, choose, button("Type one", list.addEmpty), el("span", { class: "muted" }, "or drop files or folders here"));
  const field = { ...group(spec, "files", [list.node, hint, picker]), ...keyedRows(spec, list.rows) };
  return receiving(spec, field, picker, async (path, file) => {
    const content = await contentOf(file, { asText: true });
    list.rows.find(({ key }) => key.control.value === path)?.remove.click();
    list.add([path, content]);
  });
}

/** One file. `asText` says that text will do, and `extras` names what else its model has. */
export function fileField(spec, { asText, extras }) {
  const picker = el("input", { type: "file", hidden: true });
  const choose = button("Choose a file", () => picker.click());
  const box = asText && el("textarea", { rows: 1, ...TYPED, "aria-label": `${spec.name} as text`, placeholder: "or type its text" });
  const chosen = el("span", { class: "actions" });
  let content;
  function hold(value, name) {
    content = value;
    const remove = () => {
      hold();
      choose.focus();
      changed(chosen);
    };
    setChildren(chosen, value === undefined
      ? el("span", { class: "muted" }, "or drop it here")
      : [`${name} · ${sizeOf(value)}`, button("Remove", remove)]);
    if (box) box.hidden = value !== undefined;
  }
  if (box && typeof spec.initial === "string") box.value = spec.initial;
  hold(typeof spec.initial?.base64 === "string" ? spec.initial : undefined, spec.initial?.filename ?? "A file");
  const field = group(spec, "file", [el("div", { class: "actions" }, choose, chosen), box, picker]);
  field.read = () => {
    if (content !== undefined || box?.value) return JSON.stringify(content ?? box.value);
    if (spec.required && spec.schema.nullable) return "null";
    if (spec.required) field.complain("Choose a file.");
  };
  return receiving(spec, field, picker, async (_, file) => {
    const value = await contentOf(file, { asText });
    const known = { filename: file.name, mime_type: file.type || "application/octet-stream" };
    hold(asText ? value : { ...value, ...Object.fromEntries(extras.map((name) => [name, known[name]])) }, file.name);
  });
}
