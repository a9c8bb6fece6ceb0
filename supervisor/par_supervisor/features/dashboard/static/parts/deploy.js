// Deploys a package that is dropped on the page, or picked with the button.

import { request } from "../lib/api.js";
import { el } from "../lib/dom.js";
import { size } from "../lib/format.js";
import { events } from "../lib/streams.js";
import { openDialog } from "./dialogs.js";
import { dropToDeploy } from "./drop.js";
import { permissionFacts } from "./permissions.js";
import { button, failure, notice } from "./widgets.js";

export function deployControls(fleet, signal) {
  const picker = el("input", {
    type: "file", hidden: true,
    onchange() {
      if (picker.files.length) deploy(picker.files[0], fleet);
      picker.value = "";
    },
  });
  const overlay = dropToDeploy((file) => deploy(file, fleet), signal);
  return [button("Deploy", () => picker.click(), "primary"), picker, overlay];
}

export async function deploy(file, fleet, query = "") {
  const steps = el("ol", { class: "progress" }, el("li", {}, `Sending ${size(file.size)}`));
  const content = el("div", { class: "stack", "aria-live": "polite" }, steps);
  const close = button("Close", () => dialog.close());
  const dialog = openDialog(`Deploy ${file.name}`, content, close);
  const headers = { accept: "text/event-stream", "content-type": "application/octet-stream" };
  try {
    for await (const { data } of events(await request(`v1/agents${query}`, { method: "POST", headers, body: file }))) {
      if (data.progress) steps.append(el("li", {}, data.progress));
      if (!data.status) continue;
      const { name, version, state, warnings, canary } = data.status;
      const outcome = canary ? `${canary.version} takes ${canary.percent}% of its calls` : `${version} is ${state}`;
      content.append(notice("good", `${name} ${outcome}.`), permissionFacts(canary ?? data.status),
        ...warnings.map((warning) => notice("warning", "Warning", warning)));
      close.after(button(`Open ${name}`, () => {
        dialog.close();
        location.hash = `#/agents/${name}`;
      }, "primary"));
    }
  } catch (error) {
    if (error.name === "AbortError" || error.status === 401) return;
    content.append(failure(error));
    if (!dialog.open) { // It was closed meanwhile, and a failure must not go unseen.
      document.body.append(dialog);
      dialog.showModal();
    }
  }
  fleet.refresh();
}
