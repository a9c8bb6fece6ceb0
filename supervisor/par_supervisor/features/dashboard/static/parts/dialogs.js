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

/** The question is a text or a node. */
export function confirmed(label, question, style = "primary") {
  return new Promise((resolve) => {
    const dialog = openDialog(label, typeof question === "string" ? el("p", {}, question) : question,
      button("Not now", () => dialog.close()),
      button(label, () => dialog.close("yes"), style));
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"));
  });
}

export function showFailure(label, error) {
  if (error.name === "AbortError" || error.status === 401) return;
  const title = `${label} ${error.status === 412 ? "was refused" : "failed"}`;
  const dialog = openDialog(title, failure(error), button("Close", () => dialog.close()));
}

/** Asks the question first, if there is one, and shows a failure. */
export function actionButton(label, act, question, style) {
  const node = button(label, async () => {
    if (node.ariaDisabled || (question && !(await confirmed(label, question, style)))) return;
    node.ariaDisabled = "true"; // `disabled` would drop the keyboard's focus.
    try {
      await act();
    } catch (error) {
      showFailure(label, error);
    } finally {
      node.ariaDisabled = null;
    }
  }, style);
  return node;
}
