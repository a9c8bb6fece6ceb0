// An agent's log, followed live.

import { request } from "../lib/api.js";
import { appendFollowing, el, setText } from "../lib/dom.js";
import { lineBatches, pause } from "../lib/streams.js";
import { card } from "./widgets.js";

const KEPT_LINES = 1000;
const LONGEST_LINE = 4000;
const STAMP = /^(\S+Z) \[(\w+)\] /;
const COLOUR_CODES = /\x1b\[[0-9;]*m/g;

export function logCard(name, signal) {
  const box = el("div", { class: "console log", role: "log", "aria-live": "off", "aria-label": "Log lines", tabindex: 0 });
  const status = el("span", { class: "muted" });
  const sift = (line) => {
    line.hidden = !line.textContent.toLowerCase().includes(filter.value.toLowerCase());
    return line;
  };
  const filter = el("input", {
    type: "search", placeholder: "Filter", "aria-label": "Filter the log", autocomplete: "off",
    oninput: () => [...box.children].forEach(sift),
  });
  // The box has no height until the page is shown, and only then can it scroll to its end.
  const shown = new ResizeObserver(() => (box.scrollTop = box.scrollHeight));
  shown.observe(box);

  // Lines are drawn a few times a second, so that an agent that floods its log can't freeze the page.
  let waiting = [];
  const timer = setInterval(() => {
    if (waiting.length) appendFollowing(box, waiting.splice(0).map(logLine).map(sift), KEPT_LINES);
  }, 200);
  signal.addEventListener("abort", () => {
    clearInterval(timer);
    shown.disconnect();
  });

  async function follow() {
    while (!signal.aborted) {
      try {
        const reply = await request(`v1/agents/${name}/logs?lines=300&follow=true`, { signal });
        waiting = [];
        box.replaceChildren();
        setText(status, "live");
        for await (const lines of lineBatches(reply)) waiting = waiting.concat(lines).slice(-KEPT_LINES);
      } catch {
        // The page as a whole says why the supervisor does not answer.
      }
      setText(status, "reconnecting…");
      await pause(2000, signal);
    }
  }
  follow();
  return card("Logs", box, status, filter);
}

function logLine(line) {
  const [prefix = "", stamp, source] = STAMP.exec(line) ?? [];
  const text = line.slice(prefix.length).replace(COLOUR_CODES, "");
  const clock = stamp && new Date(stamp).toLocaleTimeString(undefined, { hourCycle: "h23" });
  return el("div", { class: source === "par" ? "ours" : null },
    el("span", { class: "stamp", title: stamp }, stamp && `${clock} ${source} `),
    el("span", {}, text.length > LONGEST_LINE ? `${text.slice(0, LONGEST_LINE)}…` : text));
}
