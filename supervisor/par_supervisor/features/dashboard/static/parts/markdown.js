// Sets a chat reply's Markdown. Marked only splits it into tokens, so HTML in it stays text.

import { el } from "../lib/dom.js";
import { Lexer } from "../vendor/marked/marked.esm.js";
import { outsideLink } from "./widgets.js";

// The lexer's time can grow with the square of the length.
const LONGEST = 30_000;
const TAGS = new Map([["paragraph", "p"], ["blockquote", "blockquote"], ["strong", "strong"], ["em", "em"], ["del", "del"], ["heading", "h3"]]);

export function markdown(text) {
  try {
    if (text.length <= LONGEST) return nodesOf(Lexer.lex(text, { gfm: true, breaks: false }));
  } catch (error) {
    if (!(error instanceof RangeError)) throw error; // It is nested too deeply.
  }
  return el("p", {}, text);
}

function nodesOf(tokens) {
  return tokens.map((token) => {
    const { type, text, raw, href } = token;
    if (TAGS.has(type)) return el(TAGS.get(type), {}, nodesOf(token.tokens));
    switch (type) {
      case "space":
        return null;
      case "text":
      case "escape":
        return token.tokens ? nodesOf(token.tokens) : text;
      case "codespan":
        return el("code", {}, text);
      case "code":
        return el("pre", { class: "console", tabindex: 0 }, text);
      case "br":
      case "hr":
        return el(type);
      case "list":
        return el(token.ordered ? "ol" : "ul", { start: token.ordered && token.start }, token.items.map((item) => el("li", {}, nodesOf(item.tokens))));
      case "table":
        return el("div", { class: "grid", tabindex: 0 }, el("table", {},
          el("thead", {}, rowOf("th", token.header)), el("tbody", {}, token.rows.map((cells) => rowOf("td", cells)))));
      case "link":
        // A link shows where it goes, since the agent chose its words.
        return /^https?:\/\//i.test(href) ? [text !== href && [nodesOf(token.tokens), " "], outsideLink(href, href)] : raw;
      default: // HTML and images among them.
        return token.block ? el("p", {}, raw) : raw;
    }
  });
}

function rowOf(tag, cells) {
  return el("tr", {}, cells.map((cell) => el(tag, {}, nodesOf(cell.tokens))));
}
