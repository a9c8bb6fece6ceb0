// One chart over time, with axes. The pointer or the keyboard picks the interval whose values it shows.

import { el, setText } from "../lib/dom.js";
import uPlot from "../vendor/uplot/uPlot.esm.js";

const HEIGHT = 150;
const FONT = "11px system-ui, sans-serif";
const MOVES = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1, PageDown: -12, PageUp: 12, Home: -Infinity, End: Infinity };
const clock = (options) => new Intl.DateTimeFormat(undefined, options);
const [MINUTE, DAY] = [clock({ timeStyle: "short" }), clock({ month: "short", day: "numeric" })];
const MOMENT = clock({ month: "short", day: "numeric", hour: "numeric", minute: "2-digit", second: "2-digit" });

/** `onPick(time)` hears of the reader's choice, or null. `pick(time)` shows one. */
export function timeChart(measure, onPick, signal) {
  const { title, lines, show } = measure;
  const [unit, when] = [el("small"), el("small", { class: "when" })];
  const values = lines.map(({ tone }) => el("strong", { class: tone }));
  const area = el("div", { class: "plot", role: "slider", tabindex: 0, "aria-label": title, "aria-valuemin": 0 });
  const node = el("section", { class: "card chart", "aria-label": title },
    el("header", {}, el("h2", {}, title), unit),
    el("p", { class: "readout" }, lines.map(({ name }, at) => el("span", {}, values[at], name && ` ${name}`)), when),
    area);
  let [times, columns, picked, plot] = [[], lines.map(() => []), null, null];

  function pick(time) {
    picked = time;
    const index = times.indexOf(time);
    const read = (at) => (index < 0 ? measure.summary.of(columns[at].filter((it) => it != null)) : columns[at][index]);
    const texts = lines.map((_, at) => show(read(at)));
    texts.forEach((text, at) => setText(values[at], text));
    setText(when, index < 0 ? measure.summary.label : MOMENT.format(time * 1000));
    const spoken = texts.map((text, at) => `${text} ${lines[at].name ?? ""}`.trim()).join(", ");
    area.ariaValueText = `${when.textContent}: ${spoken}`;
    area.ariaValueMax = Math.max(0, times.length - 1);
    area.ariaValueNow = index < 0 ? area.ariaValueMax : index;
    plot?.setCursor({ left: index < 0 ? -10 : plot.valToPos(time, "x"), top: index < 0 ? -10 : 0 });
  }

  area.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(MOVES, event.key) || event.altKey || !times.length) return;
    event.preventDefault();
    const from = times.includes(picked) ? times.indexOf(picked) : times.length;
    onPick(times[Math.max(0, Math.min(times.length - 1, from + MOVES[event.key]))]);
  });
  const point = ({ clientX }) => {
    if (plot && times.length) onPick(times[plot.posToIdx(clientX - plot.over.getBoundingClientRect().left)]);
  };
  area.addEventListener("pointermove", point);
  area.addEventListener("pointerdown", point);
  area.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && onPick(null));
  area.addEventListener("blur", () => onPick(null));

  const sizes = new ResizeObserver(() => {
    const size = { width: area.clientWidth, height: HEIGHT };
    if (!size.width) return;
    if (plot) return plot.setSize(size);
    const colours = { lines: values, text: when, grid: node };
    plot = new uPlot({ ...size, ...options(measure, colours, () => pick(picked)) }, [times, ...columns], area);
  });
  sizes.observe(area);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot?.redraw(true, true), { signal });
  signal.addEventListener("abort", () => {
    sizes.disconnect();
    plot?.destroy();
  });

  function update(newTimes, series, note) {
    [times, columns] = [newTimes, lines.map(({ key }) => series[key])];
    setText(unit, note);
    plot?.setData([times, ...columns]);
    pick(picked);
  }
  return { node, update, pick };
}

/** A canvas can't use CSS, so each colour is read from an element that has it. */
function options({ lines, show, tick = show, bars, floor, steps }, colours, afterDraw) {
  const axis = {
    font: FONT,
    stroke: () => getComputedStyle(colours.text).color,
    grid: { stroke: () => getComputedStyle(colours.grid).borderTopColor, width: 1 },
    ticks: { show: false },
  };
  const series = lines.map((_, at) => {
    const colour = () => getComputedStyle(colours.lines[at]).color;
    if (bars) return { fill: colour, stroke: colour, width: 0, points: { show: false }, paths: uPlot.paths.bars({ size: [0.8, 24, 1] }) };
    const fill = lines.length === 1 ? () => colour().replace(")", ", 0.12)") : null;
    return { stroke: colour, fill, width: 1.5, points: { show: true, size: 4, fill: colour, filter: lonePoints } };
  });
  return {
    padding: [8, 14, 0, 0],
    legend: { show: false },
    // The chart's own listeners move the cursor, so that touch and keys work as the mouse does.
    cursor: { y: false, points: { show: false }, bind: Object.fromEntries(MOUSE_EVENTS.map((name) => [name, () => null])) },
    scales: {
      // With a margin, so that the first and the last bar are whole.
      x: { range: (_, first, last) => [first - (last - first) / 100, last + (last - first) / 100] },
      y: { range: (_, least, most) => [0, Math.max(floor, (most ?? 0) * 1.1)] },
    },
    axes: [
      { ...axis, size: 26, space: 70, incrs: TIME_STEPS, values: (_, ticks) => ticks.map(tickLabel) },
      { ...axis, size: 56, space: 26, ...(steps && { incrs: steps }), values: (_, ticks) => ticks.map(tick) },
    ],
    series: [{}, ...series],
    hooks: { draw: [afterDraw] },
  };
}

const MOUSE_EVENTS = ["mousedown", "mouseup", "click", "dblclick", "mousemove", "mouseleave", "mouseenter"];
const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 5760].map((minutes) => minutes * 60);

function tickLabel(time) {
  const date = new Date(time * 1000);
  return (date.getHours() || date.getMinutes() ? MINUTE : DAY).format(date);
}

/** A value with a gap on both sides makes no line, so it gets a dot. */
function lonePoints(plot, line) {
  const values = plot.data[line];
  return [...values.keys()].filter((at) => values[at] != null && values[at - 1] == null && values[at + 1] == null);
}
