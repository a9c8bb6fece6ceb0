// The questions that runs wait on, each with a form. Any token may use it, within its scope.

import { request } from "../lib/api.js";
import { el, redrawing, setText } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { parseJson, pause } from "../lib/streams.js";
import { questionView } from "../parts/question.js";
import { badge, button } from "../parts/widgets.js";

const INTERVAL = 2000;
const AT_FIRST = 50;
const MOST = 500;

export function inboxPage({ signal, me }) {
  const [list, message] = [el("div", { class: "stack inbox" }), el("p", { class: "card empty" }, "Loading…")];
  // A card stays until the page is left. If it went, another question would move under the pointer.
  const cards = new Map();
  let [limit, asked] = [AT_FIRST, 0];
  const more = button("Show more", () => {
    limit = Math.min(MOST, limit + AT_FIRST);
    refresh();
  });
  more.hidden = true;
  const keyOf = ({ run, id }) => `${run} ${id}`;

  async function refresh() {
    const turn = ++asked;
    try {
      const page = parseJson(await (await request(`v1/questions?limit=${limit}`, { signal })).text());
      if (turn !== asked) return;
      const open = new Set(page.questions.map(keyOf));
      for (const question of page.questions.filter((question) => !cards.has(keyOf(question)))) {
        const card = questionCard(question, me);
        cards.set(keyOf(question), card);
        list.append(card.node);
      }
      for (const [key, card] of cards) card.setOpen(open.has(key));
      more.hidden = !page.more || limit === MOST;
      setText(message, !open.size ? "No question waits for an answer." : page.more && more.hidden ? "Later questions appear as these are answered." : "");
    } catch (error) {
      setText(message, error.message);
    }
    message.hidden = !message.textContent;
  }

  document.addEventListener("visibilitychange", () => document.hidden || refresh(), { signal });
  (async () => {
    for (; !signal.aborted; await pause(INTERVAL, signal)) if (!document.hidden) await refresh();
  })();
  return [el("div", { class: "heading" }, el("h1", {}, "Inbox")), list, message, el("div", { class: "actions" }, more)];
}

function questionCard(question, me) {
  const { run, agent, name } = question;
  const [title, state] = [`${agent}/${question.export}`, el("span", { role: "status" })];
  const showState = redrawing(state, badge);
  let isAnswered = false;
  // A question can come back: it is not listed while its run works on another answer.
  function setOpen(isListed) {
    const [isOpen, form] = [isListed && !isAnswered, node.querySelector("form")];
    if (!isOpen && form?.contains(document.activeElement)) node.focus({ preventScroll: true });
    if (form) form.inert = !isOpen;
    showState(isOpen ? "waiting" : isAnswered ? "answered" : "closed");
  }
  function onAnswered() {
    isAnswered = true;
    setOpen(false);
  }
  const node = el("section", { class: "card", "aria-label": `${name} of ${run}`, tabindex: -1 },
    el("header", {}, el("h2", {}, me.admin || me.manage.includes(agent) ? el("a", { href: `#/runs/${run}` }, title) : title), state),
    el("small", {}, `Asked ${format.time(question.asked_at)}, in a run of ${question.label ?? question.principal}`),
    questionView(question, onAnswered));
  return { node, setOpen };
}
