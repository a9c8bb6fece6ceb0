// Numbers and times as people read them.

export const NOTHING = "–";

const short = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const moment = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

export const count = (value) => value.toLocaleString("en");
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const rate = (value) => (value == null ? NOTHING : `${short.format(value.toFixed(2))}/s`);
export const cores = (value) => (value == null ? NOTHING : value.toFixed(2));
export const cost = (value) => (value == null ? NOTHING : value.toFixed(value < 1 ? 4 : 2));
export const time = (iso) => (iso ? moment.format(new Date(iso)) : NOTHING);
/** For a line of a log. An agent can print a stamp that is no time. */
export const clock = (iso) => (Date.parse(iso) ? timeOfDay.format(new Date(iso)) : NOTHING);

/** In powers of 1,024, as in a manifest. */
export function size(bytes) {
  if (bytes == null) return NOTHING;
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  const value = bytes / 1024 ** power;
  return `${value < 10 ? Number(value.toFixed(1)) : Math.round(value)} ${["B", "KB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  if (seconds == null) return NOTHING;
  if (seconds < 1) return `${short.format((seconds * 1000).toFixed(1))} ms`;
  if (seconds < 120) return `${short.format(seconds.toFixed(1))} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return `${short.format((seconds / 3600).toFixed(1))} h`;
}

export function runDuration({ started_at, finished_at }) {
  if (!started_at) return NOTHING;
  const end = finished_at ? Date.parse(finished_at) : Date.now();
  return duration(Math.max(0, end - Date.parse(started_at)) / 1000);
}
