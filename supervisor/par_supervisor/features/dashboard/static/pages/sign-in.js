// Asks for a token.

import { el, setText } from "../lib/dom.js";
import { signIn } from "../lib/session.js";
import { brand, outsideLink } from "../parts/widgets.js";

export function signInPage(reason, onSignedIn) {
  // Over plain HTTP, browsers ignore the opener policy, so a page that was in this tab, or that
  // opened it, may still hold it. Nobody holds a tab that was opened with `noopener`.
  const mayBeHeld = !isSecureContext && (window.opener || history.length > 1);
  return el("main", { class: "sign-in" },
    el("section", { class: "card" },
      brand(),
      el("h1", {}, "Sign in"),
      mayBeHeld ? newTabOffer() : form(reason, onSignedIn),
      !isSecureContext && el("p", { class: "notice warning" },
        "This connection is not encrypted, so others on the network can read your token. Serve with --tls-cert, or use an SSH tunnel to localhost.")));
}

function newTabOffer() {
  return el("p", {}, "Without HTTPS, only a fresh tab is safe from agents' own pages. ",
    outsideLink(location.href, "Continue in a new tab"));
}

function form(reason, onSignedIn) {
  // Not type=password: a password manager would offer what it saved to agents' pages too.
  const token = el("input", {
    id: "token", class: "masked", required: true, autocomplete: "off", autocapitalize: "off",
    spellcheck: "false", "aria-describedby": "token-help",
  });
  const problem = el("p", { class: "trouble", role: "alert" }, reason);
  const submit = el("button", { class: "primary" }, "Sign in");
  async function onsubmit(event) {
    event.preventDefault();
    const candidate = token.value.trim();
    token.value = "";
    submit.disabled = true;
    try {
      onSignedIn(await signIn(candidate));
    } catch (error) {
      setText(problem, error.status === 401 ? "That token is unknown or revoked, or has expired." : error.message);
      submit.disabled = false;
      token.focus();
    }
  }
  return el("form", { onsubmit },
    el("p", { class: "muted" }, "Run ", el("code", {}, "par-supervisor dashboard"), " and open the link that it prints, or give a token."),
    el("div", { class: "field" }, el("label", { for: "token" }, "Token"), token),
    problem,
    submit,
    el("p", { id: "token-help", class: "muted" },
      "The admin token is in the file ", el("code", {}, "admin-token"), " in the data folder. A token made with ",
      el("code", {}, "--manage"), " or ", el("code", {}, "--approve"), " signs in too."));
}
