// The address after `#/`: a path that picks the page, and a query that holds its filters.

export function currentAddress() {
  const [path, ...query] = location.hash.slice(2).split("?");
  return { path: path.split("/").filter(Boolean), query: new URLSearchParams(query.join("?")) };
}

/** Keeps filters in the address, so that a reload or a link shows the same. Empty values are left out. */
export function remember(filters) {
  const { path, query } = currentAddress();
  for (const [key, value] of Object.entries(filters)) {
    if (value) query.set(key, value);
    else query.delete(key);
  }
  history.replaceState(history.state, "", `#/${path.join("/")}${query.size ? `?${query}` : ""}`);
}
