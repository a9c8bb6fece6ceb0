// Shows a stream's items as they come. Text flows on, like records become a table, and no field is hidden.

import { el } from "../../lib/dom.js";
import { count, plural } from "../../lib/format.js";
import { jsonDetails, outline, valueView } from "../output.js";
import { filesIn, isFlat, isOnlyFiles, isRecord } from "./kinds.js";
import { fileView, jsonText, longText, tableRow, tableView } from "./pieces.js";

const MOST_DRAWN = 5000;
const MOST_KEPT = 200_000;
const MOST_FILES = 200;

/** Gives {node, add(item), end()}. The item of type `result` is shown below the rest. */
export function streamView() {
  const box = el("div", { class: "console stream", role: "log", "aria-label": "Streamed output", tabindex: 0 });
  const [files, result, note] = [el("div", { class: "stack" }), el("div"), el("small")];
  const [items, seenFiles, drawn] = [[], new Set(), []];
  const raw = jsonDetails("Items", "items.json", () => items);
  raw.hidden = true;
  let [waiting, total, open] = [[], 0, null];

  const identity = ({ content }) => content.base64 ?? content;
  function add(item) {
    total++;
    if (items.length < MOST_KEPT) items.push(item);
    if (item?.type === "result") {
      result.replaceChildren(valueView(item, filesIn(item).filter((file) => !(file.image && seenFiles.has(identity(file))))));
      return;
    }
    for (const file of filesIn(item)) {
      if (seenFiles.has(identity(file)) || seenFiles.size >= MOST_FILES) continue;
      seenFiles.add(identity(file));
      files.append(fileView(file));
    }
    if (!isOnlyFiles(item) && waiting.push(item) === 1) setTimeout(draw, 50);
  }

  /** The block that this kind of item goes into: the last one, if that is of the same kind. */
  function block(kind, make) {
    if (!kind || open?.kind !== kind) open = { kind, node: box.appendChild(make()) };
    return open.node;
  }

  function place(item) {
    const { type, text, ...rest } = isRecord(item) ? item : { text: typeof item === "string" ? item : undefined };
    const hasRest = Object.keys(rest).length > 0;
    if (typeof text === "string" && (typeof type === "string" || (type === undefined && !hasRest))) {
      // A step or a note is a whole line. Other text, such as output or a model's, comes in pieces.
      const kind = !["step", "note"].includes(type) && `text ${jsonText([type, rest])}`;
      const make = () => el("div", { class: type === "stderr" ? "trouble" : null, "data-type": type },
        hasRest && el("small", {}, longText(jsonText(rest))));
      return block(kind, make).appendChild(el("span", {}, longText(text)));
    }
    if (isFlat(item)) {
      const columns = Object.keys(item);
      const grid = block(`table ${jsonText(columns)}`, () => tableView({ columns, rows: [] }));
      return grid.querySelector("tbody").appendChild(tableRow(Object.values(item)));
    }
    return block(null, () => el("div")).appendChild(el("div", {}, outline(item, 1)));
  }

  function draw() {
    const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
    drawn.push(...waiting.slice(-MOST_DRAWN).map(place));
    const isCut = drawn.length > MOST_DRAWN || waiting.length > MOST_DRAWN;
    for (const node of drawn.splice(0, drawn.length - MOST_DRAWN)) node.remove();
    while (drawn.length && !box.firstChild.contains(drawn[0])) box.firstChild.remove();
    if (isCut) note.textContent = `The last ${count(MOST_DRAWN)} items are drawn. The JSON has the first ${count(items.length)}.`;
    if (atEnd) box.scrollTop = box.scrollHeight;
    raw.firstChild.textContent = plural(total, "item");
    raw.hidden = !total;
    waiting = [];
  }

  function end() {
    draw();
    if (!total) box.append(el("span", { class: "muted" }, "The stream had no items."));
  }
  return { node: el("div", { class: "stack" }, box, note, files, result, raw), add, end };
}
