// Switches between the sign-in and the pages.

import { currentAddress } from "./lib/address.js";
import { signOut } from "./lib/api.js";
import { el, setText } from "./lib/dom.js";
import { Fleet } from "./lib/fleet.js";
import { signInPage } from "./pages/sign-in.js";
import { deployControls } from "./parts/deploy.js";
import { brand, button, empty, outsideLink } from "./parts/widgets.js";
import { SECTIONS } from "./routes.js";

function showSignIn(reason) {
  document.title = "Sign in · PAR";
  document.body.replaceChildren(signInPage(reason, showDashboard));
  document.querySelector("input, a").focus();
}

function showDashboard(session) {
  const fleet = new Fleet(session);
  const main = el("main", { tabindex: -1 });
  const outage = el("p", { class: "outage", role: "status" });
  const me = { admin: true, manage: [], approve: [] };
  const sections = SECTIONS.filter(({ open }) => open(me));
  const links = sections.map(({ key, label }) => el("a", { href: `#/${key}` }, label));
  document.body.replaceChildren(
    button("Skip to content", () => main.focus(), "skip"),
    el("header", { class: "top" },
      brand(),
      el("nav", { "aria-label": "Main" }, links, outsideLink("docs", "API")),
      el("div", { class: "actions" }, deployControls(fleet, session), button("Sign out", () => signOut()))),
    outage,
    main,
  );
  fleet.watch(session, () => setText(outage, fleet.problem && `${fleet.problem} Trying again…`));

  let visit;
  function navigate() {
    visit?.abort();
    visit = new AbortController();
    const { path: [key = sections[0].key, name, tab = ""], query } = currentAddress();
    const section = sections.find((section) => section.key === key);
    const signal = AbortSignal.any([session, visit.signal]);
    main.replaceChildren(...pageAt(section, name, { fleet, me, signal, query, tab }));
    links.forEach((link, index) => link.setAttribute("aria-current", sections[index] === section ? "page" : "false"));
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
  if (section && !name) return section.list(context);
  if (section?.one && /^[\w-]+$/.test(name)) return section.one(name, context);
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
