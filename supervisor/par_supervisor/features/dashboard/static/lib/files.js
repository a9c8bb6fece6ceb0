// Turns the user's files into what agents take, text or {base64}, and back.

import { el } from "./dom.js";
import { size } from "./format.js";

const LARGEST = 100 * 2 ** 20;
const MOST_DROPPED = 1000;

export async function contentOf(file, { asText }) {
  if (file.size > LARGEST) {
    throw new Error(`${file.name} is over ${size(LARGEST)}, which is more than this page can send. Give the agent a mount.`);
  }
  if (asText) {
    const bytes = await file.arrayBuffer();
    const text = new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes);
    // The decoder puts U+FFFD for bytes that are not UTF-8.
    if (!/[\0\ufffd]/.test(text)) return text;
  }
  const address = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(new Blob([file]));
  });
  return { base64: address.split(",")[1] ?? "" };
}

/** Throws if the base64 is not valid. */
export function bytesOf(content) {
  if (typeof content === "string") return new TextEncoder().encode(content);
  const text = atob(content.base64);
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return bytes;
}

/** Downloads text, bytes or a Blob. It has no type, so that no browser would show it as a page of this origin. */
export function saveFile(name, data) {
  const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  el("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

export function sizeOf(content) {
  return size(typeof content === "string" ? new Blob([content]).size : content.base64.replaceAll("=", "").length * 0.75 | 0);
}

/** Gives [path, file] pairs, with what is in folders. Call it before the drop's handler returns. */
export async function droppedFiles({ items }) {
  const dropped = [...items].filter(({ kind }) => kind === "file").map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const found = [];
  async function walk(folder) {
    const reader = folder.createReader();
    for (let batch; (batch = await new Promise((...settle) => reader.readEntries(...settle))).length; ) {
      for (const entry of batch) {
        if (found.length >= MOST_DROPPED) throw new Error(`That is over ${MOST_DROPPED} files. Drop a smaller folder.`);
        if (entry.isDirectory) await walk(entry);
        else found.push([entry.fullPath.slice(1), await new Promise((...settle) => entry.file(...settle))]);
      }
    }
  }
  for (const [entry, file] of dropped) {
    if (entry?.isDirectory) await walk(entry);
    else found.push([file.name, file]);
  }
  return found;
}
