// Builds elements. Strings only ever become text nodes; nothing here parses HTML.

export function el(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...present(children));
  return node;
}

function present(children) {
  return children.flat(Infinity).filter((child) => child || child === 0);
}

export function setChildren(node, ...children) {
  node.replaceChildren(...present(children));
}

/** Leaves equal text alone, so that a selection survives and a screen reader stays quiet. */
export function setText(node, text) {
  if (node.textContent !== (text ?? "")) node.textContent = text;
}

/** Gives a function that redraws the node only when its data changes, and keeps the focus in it. */
export function redrawing(node, draw) {
  let drawn;
  return (data) => {
    const key = JSON.stringify(data);
    if (key === drawn) return;
    drawn = key;
    redraw(node, draw(data));
  };
}

/** As `setChildren`. The focus goes to the control with the same text, or else to the one in its place. */
export function redraw(node, content) {
  const controls = () => [...node.querySelectorAll("button, a, summary, [tabindex]")];
  const focused = document.activeElement;
  const place = node.contains(focused) ? controls().indexOf(focused) : -1;
  setChildren(node, content);
  if (place < 0) return;
  const now = controls();
  const same = [now[place], ...now].find((control) => control?.textContent === focused.textContent);
  (same ?? now[place] ?? now.at(-1) ?? node.closest("main"))?.focus({ preventScroll: true });
}

/** Gives a function that shows a list, keeping each item's node: `create(item)` is {node, update}. */
export function keyedList(parent, keyOf, create) {
  let rows = new Map();
  return (items) => {
    const focused = document.activeElement;
    const before = rows;
    rows = new Map(items.map((item) => [keyOf(item), before.get(keyOf(item)) ?? create(item)]));
    for (const [key, row] of before) if (!rows.has(key)) row.node.remove();
    items.forEach((item, index) => {
      const { node, update } = rows.get(keyOf(item));
      update(item);
      if (parent.children[index] !== node) parent.insertBefore(node, parent.children[index] ?? null);
    });
    if (focused !== document.activeElement && parent.contains(focused)) focused.focus();
  };
}

/** Adds to a scrolling box, dropping the oldest, and follows the end unless the reader has left it. */
export function appendFollowing(box, nodes, most) {
  const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
  box.append(...nodes);
  for (let extra = box.childElementCount - most; extra > 0; extra--) box.firstElementChild.remove();
  if (atEnd) box.scrollTop = box.scrollHeight;
}
