// Shows what an agent returned: as text, and as images where it has {mime_type, base64}.

import { appendFollowing, el } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { facts } from "./widgets.js";

const LONGEST_TEXT = 100_000;
const KEPT_ITEMS = 2000;
const MOST_IMAGES = 50;
const MOST_FACTS = 40;
// A browser runs no script in an SVG that is shown by <img>.
const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml"];

const isImage = (value) => IMAGE_TYPES.includes(value?.mime_type) && typeof value.base64 === "string";
const isRecord = (value) => value && typeof value === "object" && !Array.isArray(value) && !JSON.isRawJSON?.(value);
const isBlank = (value) => value === null || value === "" || (typeof value === "object" && !Object.keys(value).length);

function clipped(text) {
  const extra = text.length - LONGEST_TEXT;
  return extra > 0 ? `${text.slice(0, LONGEST_TEXT)}\n… and ${count(extra)} more characters` : text;
}

function asText(value, indent) {
  if (typeof value === "string") return clipped(value);
  const withoutImages = (_, inner) => (isImage(inner) ? { ...inner, base64: "…" } : inner);
  return clipped(JSON.stringify(value, withoutImages, indent));
}

function imagesIn(value) {
  if (isImage(value)) return [value];
  return value && typeof value === "object" ? Object.values(value).flatMap(imagesIn) : [];
}

function picture({ mime_type, base64 }) {
  return el("img", { src: `data:${mime_type};base64,${base64}`, alt: "An image from the agent" });
}

export function textBlock(value) {
  return el("pre", { class: "console", tabindex: 0 }, asText(value, 2));
}

/** An object's fields are listed, so that text with line breaks reads as it was written. */
export function valueView(value, images = imagesIn(value)) {
  const onlyImages = (inner) => [inner].flat().every(isImage);
  const entries = isRecord(value) ? Object.entries(value).filter(([, inner]) => !isBlank(inner) && !onlyImages(inner)) : [];
  const listed = entries.length > 0 && entries.length <= MOST_FACTS;
  const brief = (inner) => (asText(inner).length <= 80 ? asText(inner) : asText(inner, 2));
  return el("div", { class: "stack value" },
    el("div", { class: "gallery" }, images.slice(0, MOST_IMAGES).map(picture)),
    listed && el("div", { class: "console", tabindex: 0 }, facts(entries.map(([name, inner]) => [name, brief(inner)]))),
    listed ? el("details", {}, el("summary", {}, "JSON"), textBlock(value)) : textBlock(value));
}

/** Gives {node, add(item)}. The item of type `result` is shown in full, below the rest. */
export function streamView() {
  const box = el("div", { class: "console stream", role: "log", "aria-label": "Streamed output", tabindex: 0 });
  const [gallery, result] = [el("div", { class: "gallery" }), el("div")];
  const seenImages = new Set();
  let waiting = [];

  function add(item) {
    for (const image of imagesIn(item)) {
      if (seenImages.has(image.base64) || seenImages.size >= MOST_IMAGES) continue;
      seenImages.add(image.base64);
      gallery.append(picture(image));
    }
    if (item?.type === "result") result.replaceChildren(valueView(item, []));
    else if (!isImage(item) && waiting.push(item) === 1) setTimeout(draw, 50);
  }
  function draw() {
    appendFollowing(box, waiting.slice(-KEPT_ITEMS).map(streamItem), KEPT_ITEMS);
    waiting = [];
  }
  return { node: el("div", { class: "stack" }, box, gallery, result), add };
}

function streamItem(item) {
  if (typeof item === "string") return el("span", { class: "piece" }, clipped(item));
  if (typeof item?.text !== "string") return el("div", {}, asText(item));
  // A step or a note is a whole line. Other text, such as output or a model's, comes in pieces.
  const tag = ["step", "note"].includes(item.type) ? "div" : "span";
  return el(tag, { class: item.type === "stderr" ? "trouble" : null }, clipped(item.text));
}
