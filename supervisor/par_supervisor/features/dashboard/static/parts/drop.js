// Offers to deploy a file that is dragged over the page, except over a form that takes files.

import { el } from "../lib/dom.js";
import { openDialog } from "./dialogs.js";
import { button } from "./widgets.js";

const isForForm = ({ target }) => Boolean(target.closest?.(".schema-form:has(.files)"));

/** Gives the overlay. `deploy(file)` gets what is dropped. */
export function dropToDeploy(deploy, signal) {
  const overlay = el("div", { class: "drop", hidden: true }, el("p", {}, "Drop a package to deploy it"));
  let entered;
  addEventListener("dragenter", (event) => {
    entered = event.target;
    overlay.hidden = !event.dataTransfer.types.includes("Files");
  }, { signal });
  // Within the page, the next element is entered before the last is left.
  addEventListener("dragleave", ({ target }) => (overlay.hidden ||= target === entered), { signal });
  addEventListener("drop", (event) => {
    overlay.hidden = true;
    const { items, files } = event.dataTransfer;
    if (!files.length || isForForm(event)) return;
    if (files.length > 1 || [...items].some((item) => item.webkitGetAsEntry()?.isDirectory)) {
      refuse("Drop one package at a time. To make one from a folder: apkg build FOLDER");
    } else if (document.querySelector(".files") && !files[0].name.endsWith(".apkg")) {
      refuse(`${files[0].name} is not an .apkg file. To send it with a call, drop it on the form.`);
    } else {
      deploy(files[0]);
    }
  }, { signal });
  return overlay;
}

function refuse(advice) {
  const dialog = openDialog("Nothing was deployed", el("p", {}, advice), button("Close", () => dialog.close()));
}
