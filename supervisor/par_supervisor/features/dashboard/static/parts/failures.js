// An agent's failures, each with its cause first.

import { el } from "../lib/dom.js";
import { plural, time } from "../lib/format.js";
import { loading } from "./listing.js";
import { badge, card } from "./widgets.js";

/** An agent that keeps crashing is `running` nearly all the time, so that alone would mislead. */
export function healthOf({ state, crashing }) {
  return crashing && state === "running" ? "unstable" : state;
}

export function healthBadge({ state, crashing, restarts }) {
  const count = restarts > 0 && el("small", { class: "restarts" }, plural(restarts, "restart"));
  return [badge(healthOf({ state, crashing })), count];
}

export function currentFailure({ failure, last_error }) {
  const [summary] = last_error.split("\n");
  const rest = last_error.slice(summary.length + 1);
  // After any other first line comes advice, such as the command that stores a missing secret.
  const outline = summary.replace(/ Its last output:$/, "");
  const [title, hasOutput] = [rest ? failure.cause : summary, outline !== summary];
  const about = [failure.time && time(failure.time * 1000), outline !== title && outline];
  const text = rest && el("pre", { tabindex: 0 }, rest);
  return el("div", { class: "notice bad failure", role: "alert" },
    el("strong", {}, title),
    !hasOutput && text,
    el("p", { class: "muted" }, about.filter(Boolean).join(" · ")),
    hasOutput && el("details", {}, el("summary", {}, "Its last output"), text));
}

export function failuresCard(name, signal) {
  const body = el("div");
  const node = card("Recent failures", body);
  node.hidden = true;
  const load = loading(body, signal, ({ failures }) => {
    node.hidden = !failures.length;
    const opened = [...body.querySelectorAll("details[open] time")].map(({ dateTime }) => dateTime);
    return el("ol", { class: "failures" }, failures.map(({ time: at, cause, message }) =>
      el("li", {}, el("details", { open: opened.includes(at) },
        el("summary", {}, el("span", {}, cause), " ", el("time", { datetime: at }, time(at))),
        el("pre", { class: "console", tabindex: 0 }, message)))));
  });
  let seen;
  function update({ failure, etag }) {
    const news = `${failure?.time} ${etag}`;
    if (news !== seen) load(`v1/agents/${name}/failures`);
    seen = news;
  }
  return { node, update };
}
