// Making, listing and revoking tokens.

import { change, post } from "../lib/api.js";
import { el, setChildren } from "../lib/dom.js";
import { time } from "../lib/format.js";
import { actionButton } from "../parts/dialogs.js";
import { field, listing, loading, textInput } from "../parts/listing.js";
import { badge, button, card, empty, failure, notice } from "../parts/widgets.js";

const OPEN_MODE = "Any process on this machine can call agents with no token. To require one, serve with --require-auth.";

export function tokensPage({ fleet, me, signal }) {
  const list = el("section", { class: "card flush", "aria-label": "All tokens" });
  const refresh = () => load("v1/tokens");
  const load = loading(list, signal, ({ tokens }) => tokens.length
    ? listing(["Label", "May", "Rate", "Expires", "Created", ""], tokens.map((token) => row(token, refresh)))
    : empty("No tokens yet."));
  refresh();
  return [
    el("div", { class: "heading" }, el("h1", {}, "Tokens")),
    me.open_mode && el("div", { class: "notice warning" }, el("strong", {}, "PAR is in open mode"), el("p", {}, OPEN_MODE)),
    newToken(fleet, refresh),
    list,
  ].filter(Boolean);
}

function row(token, refresh) {
  const revoke = () => change("DELETE", `v1/tokens/${token.id}`).finally(refresh);
  const question = `Revoke ${token.label}? Its calls, runs and sessions end at once.`;
  return [
    el("strong", {}, token.label),
    rightsOf(token),
    token.rate ?? "no limit",
    token.expired ? badge("expired") : token.expires ? time(token.expires) : "never",
    time(token.created),
    actionButton("Revoke", revoke, question, "danger"),
  ];
}

function rightsOf({ admin, agents, manage, approve }) {
  if (admin) return "everything (admin)";
  const rights = [["call", agents ?? ["every agent"]], ["manage", manage], ["approve for", approve]];
  return rights.filter(([, names]) => names.length).map(([verb, names]) => `${verb} ${names.join(", ")}`).join("; ") || "nothing";
}

function newToken(fleet, refresh) {
  const label = textInput({ required: true, placeholder: "website" });
  const [expires, rate] = [textInput({ placeholder: "never" }), textInput({ placeholder: "no limit" })];
  const lists = { agents: textInput(), manage: textInput(), approve: textInput() };
  const admin = el("input", { type: "checkbox", onchange: () => Object.values(lists).forEach((input) => (input.disabled = admin.checked)) });
  const outcome = el("div", { class: "stack" });

  async function onsubmit(event) {
    event.preventDefault();
    const named = Object.entries(admin.checked ? {} : lists)
      .map(([key, input]) => [key, input.value.split(/[\s,]+/).filter(Boolean)])
      .filter(([, names]) => names.length);
    const limits = { expires: expires.value.trim() || null, rate: rate.value.trim() || null };
    try {
      const made = await post("v1/tokens", { label: label.value.trim(), admin: admin.checked, ...limits, ...Object.fromEntries(named) });
      const unknown = [...new Set(named.flatMap(([, names]) => names))].filter((name) => fleet.loaded && !fleet.agents.has(name));
      setChildren(outcome, shownOnce(made),
        unknown.map((name) => notice("warning", `No agent ${name} is deployed yet. If that is a typo, revoke this token.`)));
      form.reset();
      admin.dispatchEvent(new Event("change"));
      refresh();
    } catch (error) {
      setChildren(outcome, failure(error));
    }
  }
  const form = el("form", { class: "stack", onsubmit },
    el("div", { class: "fields thirds" },
      field("Label", label, "Such as who will hold it."),
      field("Expires after", expires, "Such as 12h or 30d."),
      field("Rate", rate, "Such as 60/m."),
      field("May call", lists.agents, "Agents' names. With all three empty, it calls every agent."),
      field("May manage", lists.manage, "Deploys, restarts and rolls back these agents."),
      field("May approve for", lists.approve, "Answers these agents' questions.")),
    el("label", { class: "check" }, admin, "Admin: may do everything"),
    el("button", { class: "primary" }, "Create token"),
    outcome);
  return card("New token", form);
}

function shownOnce(token) {
  const copy = navigator.clipboard && button("Copy", async () => {
    await navigator.clipboard.writeText(token.token);
    copy.textContent = "Copied";
  });
  return el("div", { class: "notice good", role: "alert" },
    el("strong", {}, `${token.label} may ${token.admin ? "do " : ""}${rightsOf(token)}. It is shown only this once.`),
    el("div", { class: "actions" }, el("code", { class: "token" }, token.token), copy));
}
