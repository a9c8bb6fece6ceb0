// An agent's log, followed live. A filter searches all of it that the supervisor has kept.

import { remember } from "../lib/address.js";
import { request } from "../lib/api.js";
import { appendFollowing, el, setText } from "../lib/dom.js";
import { saveFile } from "../lib/files.js";
import { clock } from "../lib/format.js";
import { lineBatches, pause, untilHidden } from "../lib/streams.js";
import { actionButton } from "./dialogs.js";
import { card } from "./widgets.js";

const SHOWN_LINES = 1000;
const ALL_LINES = 1_000_000;
const LONGEST_LINE = 4000;
const STAMP = /^(\S+Z) \[(\w+)\] /;
const COLOUR_CODES = /\x1b\[[0-9;]*m/g;

export function logCard(name, signal, query) {
  const box = el("div", { class: "console log", role: "log", "aria-live": "off", "aria-label": "Log lines", tabindex: 0 });
  const status = el("span", { class: "muted" });
  let reading;
  const filter = el("input", {
    type: "search", placeholder: "Filter", "aria-label": "Filter the log", autocomplete: "off", value: query.get("log"),
    oninput() {
      remember({ log: filter.value });
      reading.abort();
    },
  });
  // The box has no height until the page is shown, and only then can it scroll to its end.
  const shown = new ResizeObserver(() => (box.scrollTop = box.scrollHeight));
  shown.observe(box);

  // Lines are drawn a few times a second, so that an agent that floods its log can't freeze the page.
  let waiting = [];
  const timer = setInterval(() => {
    if (waiting.length) appendFollowing(box, waiting.splice(0).map(logLine), SHOWN_LINES);
  }, 200);
  signal.addEventListener("abort", () => {
    clearInterval(timer);
    shown.disconnect();
  });

  async function read(wanted, until) {
    const reply = await request(`v1/agents/${name}/logs?lines=${wanted ? ALL_LINES : 300}&follow=true`, { signal: until });
    waiting = [];
    box.replaceChildren();
    box.dataset.empty = wanted ? "No line of the log has that." : "Nothing logged yet.";
    setText(status, "live");
    const matches = (line) => line.replace(COLOUR_CODES, "").toLowerCase().includes(wanted);
    for await (const lines of lineBatches(reply)) waiting = waiting.concat(lines.filter(matches)).slice(-SHOWN_LINES);
  }

  async function follow() {
    while (!signal.aborted) {
      reading = new AbortController();
      const until = AbortSignal.any([signal, reading.signal]);
      // The page as a whole says why the supervisor does not answer.
      await read(filter.value.toLowerCase(), untilHidden(until)).catch(() => {});
      setText(status, until.aborted ? "searching…" : "reconnecting…");
      await pause(2000, until);
      reading.abort();
      // Each search reads the whole log, so it waits for a pause in the typing.
      for (let typed; typed !== filter.value; await pause(250, signal)) typed = filter.value;
    }
  }
  follow();

  const download = actionButton("Download", async () => {
    saveFile(`${name}.log`, await (await request(`v1/agents/${name}/logs?lines=${ALL_LINES}`)).text());
  });
  return card("Logs", box, status, filter, download);
}

function logLine(line) {
  const [prefix = "", stamp, source] = STAMP.exec(line) ?? [];
  const text = line.slice(prefix.length).replace(COLOUR_CODES, "");
  return el("div", { class: source === "par" ? "ours" : null },
    el("span", { class: "stamp", title: stamp }, stamp && `${clock(stamp)} ${source} `),
    el("span", {}, text.length > LONGEST_LINE ? `${text.slice(0, LONGEST_LINE)}…` : text));
}
