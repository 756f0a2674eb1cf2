// Why a window has not closed yet, in words.

import { h } from "./dom.js";
import { count, moment, span, whole } from "./format.js";
import { empty, link, panel, table, tag } from "./parts.js";

/** @import { Hold, Lane, State, Vertex } from "./api.js" */

/** @param {State} state @param {Vertex} node */
export function watermarkPanel(state, { hold, state: kept }) {
  if (!hold)
    return panel("watermark", "Watermark", null, empty("This node follows no event time, so it waits for none."));
  const { path, lanes, lane_count } = hold;
  const [first, last] = [path[0], path[path.length - 1]];
  const waiting =
    kept === "none" ? "Later nodes keep open each window that ends after" : "A window stays open if it ends after";
  const lead = first.watermark
    ? [`${waiting} `, h("b", {}, `${moment(first.watermark)} UTC`), "."]
    : "There is no watermark yet, so no window can close.";
  const trail = path.map((lane) => h("li", {}, link("node", lane.node), " waits for ", partition(lane)));
  const rows = lanes.map((lane, at) => [
    [
      lane.stream ? `${lane.stream} / ${lane.partition}` : "between shards",
      lane.is_idle ? tag("idle") : at === 0 && tag("holds it", hold.cause === "unread" ? "warn" : ""),
    ],
    String(lane.shard),
    whole(lane.lag_records),
    moment(lane.watermark),
  ]);
  return panel(
    "watermark",
    "Watermark",
    "why a window has not closed",
    h("p", {}, lead),
    h("ol", { class: "trail" }, trail),
    h("p", { class: "cause", "data-cause": hold.cause }, cause(state, hold, last)),
    lanes.length > 1 && table("Partitions", ["Partition", "#Shard", "#Lag", "#Watermark (UTC)"], rows),
    lane_count > lanes.length && empty(`and ${count(lane_count - lanes.length, "more partition")}`),
  );
}

/** @param {Lane} lane */
const partition = (lane) =>
  lane.stream ? [`partition ${lane.partition} of `, link("stream", lane.stream)] : `its own shard ${lane.shard}`;

/** @param {State} state @param {Hold} hold @param {Lane} lane */
function cause(state, hold, lane) {
  const source = state.streams.find((stream) => stream.name === lane.stream);
  const [idle, lateness] = [span(source?.idle_seconds ?? null), source?.lateness_seconds];
  const it = `Partition ${lane.partition} of ${lane.stream}`;
  const unread = lane.lag_records ? count(lane.lag_records, "record") : "a newer watermark";
  const trails = lateness == null ? "an estimated delay" : `the lateness of ${span(lateness)}`;
  return {
    unread: `Shard ${lane.shard} of ${lane.node} is behind: it has ${unread} to read ${lane.stream ? "there" : "from the node's shards"}. Time moves on as it catches up.`,
    empty: `${it} has no watermark yet. It holds every window open until records give it one, or it has been quiet for ${idle}.`,
    slowest:
      `${it} is the furthest back in event time, and its watermark trails its latest record by ${trails}. ` +
      `Time moves on with a later record there. After ${idle} without any, it holds no other partition back.`,
    idle: "Every partition is idle, so time stands at the furthest of them until a later record comes, or a drain.",
    writer: `${it} has the watermark that its node gives it, which follows no partition before it.`,
  }[hold.cause];
}
