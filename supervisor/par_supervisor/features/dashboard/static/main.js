// Switches between the sign-in and the pages.

import { signOut } from "./lib/api.js";
import { el, setText } from "./lib/dom.js";
import { Fleet } from "./lib/fleet.js";
import { agentPage } from "./pages/agent.js";
import { overviewPage } from "./pages/overview.js";
import { runPage } from "./pages/run.js";
import { runsPage } from "./pages/runs.js";
import { signInPage } from "./pages/sign-in.js";
import { deployControls } from "./parts/deploy.js";
import { brand, button, empty, outsideLink } from "./parts/widgets.js";

function showSignIn(reason) {
  document.title = "Sign in · PAR";
  document.body.replaceChildren(signInPage(reason, showDashboard));
  document.querySelector("input, a").focus();
}

function showDashboard(session) {
  const fleet = new Fleet(session);
  const main = el("main", { tabindex: -1 });
  const outage = el("p", { class: "outage", role: "status" });
  const tabs = { agents: el("a", { href: "#/" }, "Agents"), runs: el("a", { href: "#/runs" }, "Runs") };
  document.body.replaceChildren(
    button("Skip to content", () => main.focus(), "skip"),
    el("header", { class: "top" },
      brand(),
      el("nav", { "aria-label": "Main" }, tabs.agents, tabs.runs, outsideLink("docs", "API")),
      el("div", { class: "actions" }, deployControls(fleet, session), button("Sign out", () => signOut()))),
    outage,
    main,
  );
  fleet.watch(session, () => setText(outage, fleet.problem && `${fleet.problem} Trying again…`));

  let visit;
  function navigate() {
    visit?.abort();
    visit = new AbortController();
    const [path, query] = location.hash.slice(2).split("?");
    const [section, name] = path.split("/");
    const signal = AbortSignal.any([session, visit.signal]);
    main.replaceChildren(...pageAt(section, name, { fleet, signal, query: new URLSearchParams(query) }));
    for (const [key, tab] of Object.entries(tabs)) {
      tab.setAttribute("aria-current", key === (section || "agents") ? "page" : "false");
    }
    document.title = `${main.querySelector("h1").textContent} · PAR`;
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  addEventListener("hashchange", navigate, { signal: session });
  session.addEventListener("abort", () => showSignIn(session.reason.message));
  navigate();
}

function pageAt(section, name, context) {
  // A name goes into API paths, and anyone can send the operator a link.
  if (!name || /^[\w-]+$/.test(name)) {
    if (section === "runs") return name ? runPage(name, context) : runsPage(context);
    if (section === "agents" && name) return agentPage(name, context);
    if (section === "agents" || !section) return overviewPage(context);
  }
  return [el("h1", {}, "Not found"), empty("There is no such page.")];
}

// Left to itself, the browser would leave the page to open a dropped file.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
}
// The Back button may bring this page back to life, in a tab that others have had since.
addEventListener("pagehide", () => signOut());
showSignIn("");
