// What concerns the supervisor as a whole: backups and reloads.

import { post, request } from "../lib/api.js";
import { el } from "../lib/dom.js";
import { saveFile } from "../lib/files.js";
import { size } from "../lib/format.js";
import { actionButton } from "../parts/dialogs.js";
import { withProgress } from "../parts/progress.js";
import { card, notice } from "../parts/widgets.js";

export function supervisorPage() {
  const outcome = el("div");
  const section = (title, text, action) => card(title, el("div", { class: "stack" }, el("p", { class: "muted" }, text), action));
  return [
    el("div", { class: "heading" }, el("h1", {}, "Supervisor")),
    el("div", { class: "halves" },
      section("Backup",
        ["A copy of the data folder, made while PAR serves. Unpack it with ", el("code", {}, "par-supervisor restore"), "."],
        actionButton("Download a backup", backUp, "The backup holds every secret, and their key unless you gave PAR one. Keep it private.")),
      section("Reload",
        "Replaces the supervisor with the version that is installed now. Agents keep running, and no call is lost.",
        actionButton("Reload PAR", () => reload(outcome), "Reload the supervisor? If the new one does not start, this one goes on serving."))),
    outcome,
  ];
}

function backUp() {
  return withProgress("Backing up…", "The backup is saved.", async (say) => {
    let received = 0;
    const counting = new TransformStream({
      transform(chunk, next) {
        say(`${size((received += chunk.length))} so far`);
        next.enqueue(chunk);
      },
    });
    const reply = await request("v1/backup", { method: "POST" });
    const archive = await new Response(reply.body.pipeThrough(counting)).blob().catch(() => {
      throw new Error("The backup was cut off, and nothing was saved. The supervisor's log may say why.");
    });
    saveFile(`par-${new Date().toISOString().slice(0, 10)}.tar.gz`, archive);
  });
}

async function reload(outcome) {
  outcome.replaceChildren();
  const { version, outdated } = await withProgress("Reloading PAR…", "PAR is reloaded.", () => post("v1/reload"));
  outcome.append(notice("good", `PAR ${version} now serves.`,
    outdated.length > 0 && `These agents run an earlier PAR until they are restarted: ${outdated.join(", ")}`));
}
