// Lists of records: a stream's live tail, and a node's recent rejects.

import { h } from "./dom.js";
import { clock, whole } from "./format.js";
import { json } from "./highlight.js";
import { sum } from "./history.js";
import { empty, panel, tag } from "./parts.js";
import { place } from "./tail.js";

/** @import { Entry, Vertex } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { View } from "./main.js" */
/** @import { Tail } from "./tail.js" */

/** @param {View} view @param {string} stream */
export function tailPanel({ tails }, stream) {
  const tail = tails.get(stream);
  const note = tail?.isSample && !tail.isPaused ? "too fast to show all: the newest of each second" : "newest first";
  const body = list(tail, "No records yet. They will appear as they are written.", (record) => [
    h("span", { class: "place", title: "partition:offset" }, place(record)),
    text(record),
  ]);
  return panel("tail", "Live tail", [h("span", {}, note), pause(tail)], body);
}

/** @param {View} view @param {Vertex} node */
export function rejectsPanel({ tails }, { name, shards }) {
  const tail = tails.get(`${name}.rejects`);
  const counts = Object.keys(shards[0]?.rejects ?? {}).map((reason) => {
    const total = sum(shards.map((shard) => shard.rejects[reason]));
    return total > 0 && tag(`${whole(total)} ${reason}`);
  });
  const aside = [counts, Boolean(tail?.records?.length) && pause(tail)];
  return panel("rejects", "Recent rejects", aside, list(tail, "None.", reject));
}

/** @param {Tail | undefined} tail */
const pause = (tail) =>
  h("button", { type: "button", "data-pause": tail?.stream }, tail?.isPaused ? "Resume" : "Pause");

/** @param {Tail | undefined} tail @param {string} none @param {(record: Entry) => Child} cells */
function list(tail, none, cells) {
  const fault = tail?.fault && empty(`These cannot be read: ${tail.fault}.`);
  if (!tail?.records?.length) return fault || empty(tail?.records ? none : "Loading…");
  const rows = tail.records.map((record) =>
    h(
      "li",
      { "data-key": place(record) },
      h("time", { title: "appended, UTC" }, clock(record.appended)),
      cells(record),
    ),
  );
  return [h("ol", { class: "records", tabindex: 0, "aria-label": tail.stream }, rows), fault];
}

/** As it is stored: parsing would round large numbers. @param {Entry} record */
const text = ({ text, bytes, is_cut }) => h("code", {}, json(text), is_cut && tag(`cut; ${whole(bytes)} bytes in all`));

/** @param {Entry} entry */
function reject(entry) {
  try {
    const { reason, detail, stream, partition, offset, record } = JSON.parse(entry.text);
    const from = offset === null ? "" : ` · ${stream} ${partition}:${offset}`;
    const why = h("p", {}, String(detail), h("span", { class: "from" }, from));
    return [
      h("span", { class: "place" }, tag(String(reason), "bad")),
      h("div", {}, why, h("code", {}, String(record))),
    ];
  } catch {
    return [h("span", { class: "place" }, place(entry)), text(entry)];
  }
}
