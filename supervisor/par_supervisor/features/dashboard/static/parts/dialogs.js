// Modal dialogs, and buttons that change something on the supervisor.

import { el } from "../lib/dom.js";
import { button, failure } from "./widgets.js";

export function openDialog(title, content, ...buttons) {
  const dialog = el("dialog", { "aria-label": title, onclose: () => dialog.remove() },
    el("h2", {}, title), content, el("div", { class: "actions" }, buttons));
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

function confirmed(label, question) {
  return new Promise((resolve) => {
    const dialog = openDialog(label, el("p", {}, question),
      button("Not now", () => dialog.close()),
      button(label, () => dialog.close("yes"), "primary"));
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"));
  });
}

/** Asks the question first, if there is one, and shows a failure. */
export function actionButton(label, act, question) {
  const node = button(label, async () => {
    if (node.ariaDisabled || (question && !(await confirmed(label, question)))) return;
    node.ariaDisabled = "true"; // `disabled` would drop the keyboard's focus.
    try {
      await act();
    } catch (error) {
      if (error.name === "AbortError" || error.status === 401) return;
      const dialog = openDialog(`${label} failed`, failure(error), button("Close", () => dialog.close()));
    } finally {
      node.ariaDisabled = null;
    }
  });
  return node;
}
