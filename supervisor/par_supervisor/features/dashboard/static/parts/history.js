// The history that the supervisor keeps, of one agent or of the fleet.

import { remember } from "../lib/address.js";
import { get } from "../lib/api.js";
import { el, redrawing } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { timeChart } from "./time-chart.js";
import { choice, failure } from "./widgets.js";

const PERIODS = [["5m", "5 minutes"], ["15m", "15 minutes"], ["1h", "hour"], ["6h", "6 hours"], ["24h", "24 hours"], ["7d", "7 days"]];
const USUAL_PERIOD = "15m";
const INTERVALS = { 5: "5 s", 300: "5 min", 3600: "hour" };
const TOTAL = { label: "in all", of: (values) => values.reduce((sum, value) => sum + value, 0) };
const PEAK = { label: "at the peak", of: (values) => (values.length ? Math.max(...values) : null) };
const WHOLE_STEPS = Array.from({ length: 12 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat();
const DURATION_STEPS = [...WHOLE_STEPS.slice(0, 14).map((ms) => ms / 1000), 60, 120, 300, 600, 1800, 3600, 21600, 86400, 604800];
const BYTE_STEPS = Array.from({ length: 30 }, (_, power) => 2 ** (power + 18));

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const whole = (value) => (value == null ? format.NOTHING : value < 1e5 ? format.count(value) : compact.format(value));
const counted = (title, key, tone, more) =>
  ({ title, lines: [{ key, tone }], show: whole, bars: true, floor: 4, steps: WHOLE_STEPS, summary: TOTAL, ...more });
// `floor` is the lowest that a chart's top may be, so that noise does not look like a peak.
const CHARTS = [
  counted("Calls", "calls", "busy"),
  counted("Errors", "errors", "bad"),
  {
    title: "Latency", show: format.duration, floor: 0.005, steps: DURATION_STEPS, summary: PEAK,
    lines: [{ key: "latency_mean", name: "mean", tone: "teal" }, { key: "latency_p95", name: "95th percentile", tone: "warning" }],
  },
  counted("Restarts", "restarts", "bad"),
  { title: "Memory", lines: [{ key: "memory_bytes", tone: "busy" }], show: format.size, floor: 2 ** 22, steps: BYTE_STEPS, summary: PEAK },
  { title: "CPU", note: "cores", lines: [{ key: "cpu_cores", tone: "busy" }], show: format.cores, floor: 0.1, steps: WHOLE_STEPS.map((step) => step / 100), summary: PEAK },
  counted("Model tokens", "tokens", "teal"),
  counted("Model cost", "cost", "teal", { show: format.cost, tick: compact.format, floor: 0.001, steps: null }),
];

/** Without `name`, of the fleet. Each `update` reads it again if the supervisor has a newer reading. */
export function historyView(name, { fleet, signal, query }) {
  const period = choice("Period", PERIODS.map(([key, text]) => [key, `Last ${text}`]), () => {
    remember({ period: period.value === USUAL_PERIOD ? "" : period.value });
    update();
  });
  period.value = PERIODS.some(([key]) => key === query.get("period")) ? query.get("period") : USUAL_PERIOD;
  const charts = CHARTS.map((measure) => timeChart(measure, (time) => charts.forEach((it) => it.pick(time)), signal));
  const [trouble, grid] = [el("div"), el("div", { class: "charts", hidden: true }, charts.map((chart) => chart.node))];
  const showTrouble = redrawing(trouble, (error) => error && failure(error));
  let wanted;

  async function update() {
    const key = `${period.value} ${fleet.sampledAt}`;
    if (key === wanted) return;
    wanted = key;
    try {
      const asked = period.value;
      const { step, times, total, agents } = await get(`v1/history?period=${asked}${name ? `&agent=${name}` : ""}`, signal);
      if (asked !== period.value) return;
      CHARTS.forEach(({ bars, note }, at) =>
        charts[at].update(times, name ? agents[name] : total, bars ? `per ${INTERVALS[step]}` : note ?? ""));
      grid.hidden = false;
      showTrouble(null);
    } catch ({ status, code, message }) {
      wanted = null;
      if (status) showTrouble({ status, code, message });
    }
  }
  const hint = el("small", {}, "For a value, point at a chart, or focus it and press the arrow keys. Times are local.");
  return { node: el("div", { class: "stack" }, el("div", { class: "summary" }, period, hint), trouble, grid), update };
}
