// The pieces that every view is made of.

import { h } from "./dom.js";
import { ailment } from "./health.js";

/** @import { Child, Children } from "./dom.js" */

/** @param {string} id @param {string} title @param {Child} aside @param {Children} body */
export const panel = (id, title, aside, ...body) =>
  h(
    "section",
    { class: "panel", id, "data-key": id, "aria-label": title },
    h("header", {}, h("h3", {}, title), aside && h("div", { class: "aside" }, aside)),
    body,
  );

/** @param {Children} words */
export const empty = (...words) => h("p", { class: "empty" }, words);

/** @param {string} text @param {"" | "warn" | "bad"} tone */
export const tag = (text, tone = "") => h("span", { class: `tag ${tone}` }, text);

/** Nothing for a node that is well. @param {import("./api.js").Vertex} node */
export function healthTag(node) {
  const found = ailment(node);
  return found && tag(found.label, found.isBroken ? "bad" : "");
}

/** @param {"node" | "stream"} kind @param {string} name */
export const address = (kind, name) => `#/${kind}/${encodeURIComponent(name)}`;

/** @param {"node" | "stream"} kind @param {string} name */
export const link = (kind, name) => h("a", { class: "name", href: address(kind, name) }, name);

/** The head of a node's or a stream's view. @param {string} name @param {Children} tags */
export const heading = (name, ...tags) =>
  h("div", { class: "heading" }, h("a", { href: "#/" }, "Overview"), h("h2", {}, name), tags);

/**
 * It scrolls sideways where it does not fit. A head that begins with `#` is of a column of figures.
 * @param {string} label @param {string[]} heads @param {Children[]} rows
 */
export function table(label, heads, rows) {
  const align = heads.map((head) => head.startsWith("#") && "figure");
  const head = heads.map((text, at) => h("th", { scope: "col", class: align[at] }, text.replace("#", "")));
  const body = rows.map((row) =>
    h(
      "tr",
      {},
      row.map((cell, at) => h("td", { class: align[at] }, cell)),
    ),
  );
  const whole = h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body));
  return h("div", { class: "scroll", tabindex: 0, role: "group", "aria-label": label }, whole);
}
