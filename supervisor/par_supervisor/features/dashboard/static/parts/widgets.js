// The small pieces that every page is made of.

import { el, svg } from "../lib/dom.js";

const TONES = {
  good: ["running", "succeeded", "finished"],
  busy: ["installing", "starting", "queued", "started"],
  warning: ["backoff", "paused", "waiting", "interrupted", "retrying", "unstable", "missing"],
  bad: ["failed"],
};

export function brand() {
  const mark = svg("svg", { viewBox: "0 0 16 16", "aria-hidden": "true" },
    svg("path", { d: "M1 1h6v6H1zm8 0h6v6H9zM1 9h6v6H1z" }),
    svg("circle", { cx: 12, cy: 12, r: 3 }));
  return el("span", { class: "brand" }, mark, "PAR");
}

export function badge(state) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "quiet";
  return el("span", { class: `badge ${tone}` }, state);
}

export function button(label, onclick, style) {
  return el("button", { type: "button", class: style, onclick }, label);
}

/** Without an opener, so that the page gets no hold on this window. */
export function outsideLink(href, label) {
  return el("a", { href, target: "_blank", rel: "noopener noreferrer" }, label);
}

export function card(title, body, ...controls) {
  return el("section", { class: "card", "aria-label": title },
    el("header", {}, el("h2", {}, title), controls), body);
}

export function facts(pairs) {
  return el("dl", { class: "facts" },
    pairs.filter(Boolean).map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
}

export function notice(tone, title, text) {
  return el("div", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : null },
    el("strong", {}, title), text && el("pre", { tabindex: 0 }, text));
}

export function failure(error) {
  // A worker's exception is at the end of its output, so it is repeated as the title.
  const cause = error.code === "start_failed" && typeof error.details?.cause === "string" && error.details.cause;
  return notice("bad", cause || [error.status, error.code].filter(Boolean).join(" ") || "Failed", error.message);
}

/** A docstring, with what it has in backticks set as code. */
export function prose(text) {
  return text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? el("code", {}, part) : part));
}

export function empty(...content) {
  return el("p", { class: "empty" }, content);
}

export function choice(label, options, onchange) {
  return el("select", { "aria-label": label, onchange },
    options.map(([value, text]) => el("option", { value }, text)));
}
