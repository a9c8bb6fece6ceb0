// A conversation with an agent, by the routes that OpenAI clients use. It outlives the page.

import { ApiError, request } from "../lib/api.js";
import { el, setChildren, setText } from "../lib/dom.js";
import { count, duration } from "../lib/format.js";
import { kept } from "../lib/kept.js";
import { lineBatches } from "../lib/streams.js";
import { actionButton } from "../parts/dialogs.js";
import { agentFailure, newRequestId, timelineLink } from "../parts/failure.js";
import { markdown } from "../parts/markdown.js";
import { saveButton } from "../parts/results/pieces.js";
import { button, card, empty } from "../parts/widgets.js";

export function chatTab(agent) {
  const chat = kept(`chat ${agent}`, (session) => conversation(agent, session));
  const none = empty("It does not chat. Name an export as ", el("code", {}, "chat"), " in its agent.yaml.");
  let isNew = true;
  return {
    node: el("div", {}, chat.node, none),
    update(status) {
      chat.node.hidden = !status.chat;
      none.hidden = !chat.node.hidden;
      if (isNew) requestAnimationFrame(chat.showEnd);
      isNew = false;
    },
  };
}

function conversation(agent, session) {
  const messages = [];
  const transcript = el("div", { class: "transcript", role: "log", "aria-label": "Transcript", tabindex: 0 });
  const box = el("textarea", { rows: 1, "aria-label": "Message", placeholder: `Message ${agent}`, onkeydown });
  const stop = button("Stop reply", () => call.abort());
  const submit = el("button", { class: "primary", title: "Enter. Shift+Enter begins a new line" }, "Send");
  let [call, turnEnded] = [null, null];
  stop.hidden = true;
  const showEnd = () => (transcript.scrollTop = transcript.scrollHeight);
  function following(change) {
    const atEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 40;
    change();
    if (atEnd) showEnd();
  }

  function send() {
    if (!call && box.value.trim()) turnEnded = takeTurn({ role: "user", content: box.value });
  }

  async function takeTurn(question) {
    call = new AbortController();
    const [id, began, reply] = [newRequestId(), performance.now(), { role: "assistant", content: "" }];
    const [body, note] = [el("div", { class: "markdown" }), el("span", {}, "Answering…")];
    const turn = el("article", { class: "turn", "aria-label": agent }, body, el("small", {}, note, " · ", timelineLink(id)));
    transcript.append(el("article", { class: "turn mine prose", "aria-label": "You" }, question.content), turn);
    box.value = "";
    // A screen reader then waits for the whole reply.
    [transcript.ariaBusy, submit.ariaDisabled, stop.hidden] = ["true", "true", false];
    showEnd();
    let [timer, usage, outcome] = [null, null, ""];
    const draw = () => {
      timer = null;
      following(() => setChildren(body, markdown(reply.content)));
    };
    try {
      for await (const chunk of completion(agent, [...messages, question], id, AbortSignal.any([session, call.signal]))) {
        reply.content += chunk.choices[0]?.delta.content ?? "";
        usage = chunk.usage ?? usage;
        timer ??= setTimeout(draw, 50);
      }
      const tokens = usage?.total_tokens ? ` · ${count(usage.total_tokens)} tokens` : "";
      outcome = `${reply.content ? "" : "The reply was empty · "}${duration((performance.now() - began) / 1000)}${tokens}`;
      messages.push(question, reply);
    } catch (error) {
      const isKept = call.signal.aborted && reply.content;
      outcome = `${call.signal.aborted ? "Stopped" : "Failed"}${isKept ? "" : ", and left out of the conversation"}`;
      if (isKept) messages.push(question, reply);
      else box.value ||= question.content; // Enter then tries again.
      if (!call.signal.aborted) following(() => body.after(failureView(error, agent, id, session)));
    }
    clearTimeout(timer);
    draw();
    setText(note, outcome);
    if (document.activeElement === stop) box.focus();
    [transcript.ariaBusy, submit.ariaDisabled, stop.hidden, call] = [null, null, true, null];
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    send();
  }

  const clear = actionButton("New chat", async () => {
    call?.abort();
    await turnEnded;
    messages.length = 0;
    transcript.replaceChildren();
    box.focus();
  }, "Begin a new chat? This transcript is kept nowhere else.");
  const form = el("form", {
    class: "composer",
    onsubmit(event) {
      event.preventDefault();
      send();
    },
  }, box, submit, stop);
  const save = saveButton("Save transcript", `${agent}-chat.json`, () => JSON.stringify(messages, null, 2));
  const node = card("Chat", [transcript, form], save, clear);
  node.classList.add("chat");
  return { node, showEnd, unsaved: () => Boolean(call || box.value || messages.length) };
}

function failureView(error, agent, id, signal) {
  if (error.code !== "run_unfinished" || !/^run_\w+$/.test(error.details?.id)) return agentFailure(error, agent, id, signal);
  return el("p", {}, "It goes on as a run, which may wait for an answer: ", el("a", { href: `#/runs/${error.details.id}` }, error.details.id));
}

/** Yields the chunks of a streamed chat completion. */
async function* completion(model, messages, id, signal) {
  const headers = { "content-type": "application/json", "x-request-id": id };
  const body = JSON.stringify({ model, messages, stream: true, stream_options: { include_usage: true } });
  for await (const lines of lineBatches(await request("openai/v1/chat/completions", { method: "POST", headers, body, signal }))) {
    for (const line of lines.filter((line) => line.startsWith("data: "))) {
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new ApiError(0, chunk.error);
      yield chunk;
    }
  }
  throw new ApiError(0, { message: "The reply was cut off." });
}
