// Keeps forms, calls and chats while other pages are on show. They are in memory only, until sign-out.

const parts = new Map();
let session;

export function keepWorkUntil(signal) {
  session = signal;
  signal.addEventListener("abort", () => parts.clear());
  addEventListener("beforeunload", (event) => wouldLoseWork() && event.preventDefault(), { signal });
}

/** The part of this key. `make(signal)` makes it, with `unsaved()`; the signal aborts at sign-out. */
export function kept(key, make) {
  if (!parts.has(key)) parts.set(key, make(session));
  return parts.get(key);
}

/** Whether something is running, or was typed and not yet sent. */
export function wouldLoseWork() {
  return [...parts.values()].some((part) => part.unsaved?.());
}
