// Deploys a package that is dropped on the page, or picked with the button.

import { request } from "../lib/api.js";
import { el } from "../lib/dom.js";
import { size } from "../lib/format.js";
import { keepWorkUntil } from "../lib/kept.js";
import { events } from "../lib/streams.js";
import { permissionFacts } from "./agent-facts.js";
import { openDialog } from "./dialogs.js";
import { dropToDeploy } from "./drop.js";
import { button, failure, notice } from "./widgets.js";

export function deployControls(fleet, signal) {
  const picker = el("input", {
    type: "file", hidden: true,
    onchange() {
      if (picker.files.length) deploy(picker.files[0], fleet);
      picker.value = "";
    },
  });
  keepWorkUntil(signal);
  const overlay = dropToDeploy((file) => deploy(file, fleet), signal);
  return [button("Deploy", () => picker.click(), "primary"), picker, overlay];
}

async function deploy(file, fleet) {
  const steps = el("ol", { class: "progress" }, el("li", {}, `Sending ${size(file.size)}`));
  const content = el("div", { class: "stack", "aria-live": "polite" }, steps);
  const close = button("Close", () => dialog.close());
  const dialog = openDialog(`Deploy ${file.name}`, content, close);
  const headers = { accept: "text/event-stream", "content-type": "application/octet-stream" };
  try {
    for await (const { data } of events(await request("v1/agents", { method: "POST", headers, body: file }))) {
      if (data.progress) steps.append(el("li", {}, data.progress));
      if (!data.status) continue;
      const { name, version, state, warnings } = data.status;
      content.append(notice("good", `${name} ${version} is ${state}.`), permissionFacts(data.status),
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
