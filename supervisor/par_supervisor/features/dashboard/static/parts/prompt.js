// A model call's recorded request and reply: as messages where their format is known, and as JSON.

import { get } from "../lib/api.js";
import { el } from "../lib/dom.js";

export async function promptOf({ agent, model_call }, signal) {
  const { calls: [call] } = await get(`v1/model-calls?agent=${agent}&before=${model_call + 1}&limit=1`, signal);
  if (call?.id !== model_call || !(call.request || call.reply)) return el("p", { class: "muted" }, "Its prompt is no longer kept.");
  return [part("Prompt", call.request, asked(call.request)), part("Reply", call.reply, answered(call.reply))];
}

function part(title, value, messages) {
  const box = (label, content) => el("div", { class: "console prompt", tabindex: 0, role: "group", "aria-label": label }, content);
  if (!messages.length) return [el("strong", {}, title), box(title, plain(value))];
  const shown = messages.map((message) => el("p", {}, el("span", { class: "muted" }, `${plain(message?.role ?? message?.type ?? "")}\n`), textOf(message)));
  return [el("strong", {}, title), box(title, shown), el("details", {}, el("summary", {}, "As JSON"), box("JSON", plain(value)))];
}

const plain = (value) => (typeof value === "string" ? value : JSON.stringify(value ?? null, null, 2));
const list = (value) => (Array.isArray(value) ? value : []);

function asked(request) {
  const [system, messages] = [request?.system ?? request?.instructions, list(request?.messages ?? request?.input)];
  return system && messages.length ? [{ role: "system", content: system }, ...messages] : messages;
}

function answered(reply) {
  return reply?.role ? [reply] : [...list(reply?.choices).map((choice) => choice?.message ?? choice), ...list(reply?.output)];
}

/** Tool calls, images and whatever else is not text stay JSON. */
function textOf(message) {
  const pieces = [message?.content ?? [], list(message?.tool_calls)].flat();
  return (pieces.length ? pieces : [message]).map((piece) => plain(piece?.text ?? piece)).join("\n");
}
