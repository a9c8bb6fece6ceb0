// What an agent may do, and who may call it.

import { me } from "../lib/session.js";
import { facts } from "./widgets.js";

export function permissionFacts({ permissions }) {
  const { calls, secrets, model, network, installs, anonymous, cors, mounts } = permissions;
  const listed = (label, items) => items.length > 0 && [label, items.join(", ")];
  const yesOrNo = (value) => (value ? "yes" : "no");
  return facts([
    ["May call", calls.includes("*") ? "every agent" : calls.join(", ") || "no agent"],
    ["Secrets", secrets.join(", ") || "none"],
    ["Model", model === "gateway" ? "through the gateway" : yesOrNo(model)],
    ["Network", Array.isArray(network) ? `only ${network.join(", ")}` : yesOrNo(network)],
    ["Installs packages", yesOrNo(installs)],
    ["Anonymous", me.open_mode ? "yes: in open mode, no call needs a token" : yesOrNo(anonymous)],
    listed("Public paths", permissions.public),
    listed("Other sites", cors),
    listed("Mounts", Object.values(mounts)),
  ]);
}
