// Colours SQL and JSON by cutting them into spans. The text itself is never changed.

import { h } from "./dom.js";

const KEYWORDS =
  "select from where group by having qualify order asc desc limit as on join left right full inner outer union all " +
  "distinct with over partition and or not in is null like between case when then else end interval tumble hop session";
const SQL = new RegExp(
  `(?<comment>--.*)|(?<literal>'[^']*'|\\b\\d[\\d.]*)|"[^"]*"|(?<keyword>\\b(?:${KEYWORDS.replaceAll(" ", "|")})\\b)`,
  "gi",
);
/** Each string is matched, so that what looks like a key inside one is not taken for it. */
const JSON_KEYS = /(?<key>"(?:[^"\\]|\\.)*"\s*:)|"(?:[^"\\]|\\.)*"?/g;
/** A longer record is left plain, as a hundred are drawn each second. */
const LONGEST_COLOURED = 1000;

/** @param {string} text */
export const sql = (text) => cut(text, SQL);

/** @param {string} text */
export const json = (text) => (text.length > LONGEST_COLOURED ? text : cut(text, JSON_KEYS));

/** @param {string} text @param {RegExp} pattern Its groups are named after classes. */
function cut(text, pattern) {
  const parts = [];
  let done = 0;
  for (const match of text.matchAll(pattern)) {
    const kind = Object.entries(match.groups ?? {}).find(([, found]) => found)?.[0];
    if (!kind) continue;
    parts.push(text.slice(done, match.index), h("span", { class: kind }, match[0]));
    done = match.index + match[0].length;
  }
  return [...parts, text.slice(done)];
}
