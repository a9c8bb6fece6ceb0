// Switches between the sign-in and the pages.

import { currentAddress } from "./lib/address.js";
import { el, setText } from "./lib/dom.js";
import { Fleet } from "./lib/fleet.js";
import { keepWorkUntil, wouldLoseWork } from "./lib/kept.js";
import { me, openSignedIn, resume, signOut } from "./lib/session.js";
import { signInPage } from "./pages/sign-in.js";
import { deployControls } from "./parts/deploy.js";
import { confirmed, showFailure } from "./parts/dialogs.js";
import { progressArea } from "./parts/progress.js";
import { brand, button, empty, outsideLink } from "./parts/widgets.js";
import { SECTIONS, operates } from "./routes.js";

function showSignIn(reason) {
  document.title = "Sign in · PAR";
  document.body.replaceChildren(signInPage(reason, showDashboard));
  document.querySelector("input, a").focus();
}

function showDashboard(session) {
  keepWorkUntil(session);
  // An approver may read nothing about agents, so for one the fleet is never polled.
  const fleet = new Fleet(operates(me) ? session : AbortSignal.abort());
  const main = el("main", { tabindex: -1 });
  const outage = el("p", { class: "outage", role: "status" });
  const sections = SECTIONS.filter(({ open }) => open(me));
  const links = sections.map(({ key, label }) => el("a", { href: `#/${key}` }, label));
  document.body.replaceChildren(
    button("Skip to content", () => main.focus(), "skip"),
    el("header", { class: "top" },
      brand(),
      el("nav", { "aria-label": "Main" }, links, operates(me) && outsideLink("docs", "API")),
      el("div", { class: "actions" },
        el("span", { class: "who", title: `Signed in as ${me.label}` }, me.label),
        operates(me) && deployControls(fleet, session),
        button("Sign out", leave))),
    outage,
    main,
    progressArea(),
  );
  fleet.watch(session, () => setText(outage, fleet.problem && `${fleet.problem} Trying again…`));

  let visit;
  function navigate() {
    visit?.abort();
    visit = new AbortController();
    const { path: [key = sections[0].key, name, tab = ""], query } = currentAddress();
    const section = sections.find((section) => section.key === key);
    const signal = AbortSignal.any([session, visit.signal]);
    main.replaceChildren(...(section ? pageAt(section, name, { fleet, me, signal, query, tab }) : notFound(key)));
    links.forEach((link, index) => link.setAttribute("aria-current", sections[index] === section ? "page" : "false"));
    document.title = `${main.querySelector("h1").textContent} · PAR`;
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  addEventListener("hashchange", navigate, { signal: session });
  for (const type of ["click", "auxclick"]) addEventListener(type, carrySessionToNewTab, { signal: session });
  session.addEventListener("abort", () => showSignIn(session.reason.message));
  navigate();
}

function pageAt(section, name, context) {
  if (!name) return section.list(context);
  // A name goes into API paths, and anyone can send the operator a link.
  const plain = (section.names ?? /^[\w-]+$/).test(name);
  return section.one && plain ? section.one(name, context) : notFound();
}

function notFound(key) {
  const closed = SECTIONS.some((section) => section.key === key);
  return [el("h1", {}, "Not found"), empty(closed ? "This page is not for your token." : "There is no such page.")];
}

async function leave() {
  const question = "A call is still running, or something that you typed is unsent. Signing out drops it.";
  if (!wouldLoseWork() || (await confirmed("Sign out", question))) signOut();
}

/** A session lives in its tab, so a link that is opened in another would lead to the sign-in. */
function carrySessionToNewTab(event) {
  const link = event.target.closest?.("a[href^='#/']");
  const modified = event.button === 0 && (event.ctrlKey || event.metaKey || event.shiftKey);
  if (!link || !(modified || event.button === 1)) return;
  event.preventDefault();
  openSignedIn({ hash: link.hash }).catch((error) => showFailure("Opening a tab", error));
}

// Left to itself, the browser would leave the page to open a dropped file.
for (const type of ["dragover", "drop"]) {
  addEventListener(type, (event) => {
    if (event.dataTransfer.types.includes("Files")) event.preventDefault();
  });
}
resume().then(
  (session) => (session ? showDashboard(session) : showSignIn("")),
  (error) => showSignIn(error.status === 401 ? "The session has ended. Sign in again." : error.message),
);
