// All the nodes side by side.

import { lagChart, throughputChart } from "./chart.js";
import { h } from "./dom.js";
import { KINDS, ago, moment, rate, span, whole } from "./format.js";
import { keys, lag, sum } from "./history.js";
import { empty, healthTag, link, panel, table, tag } from "./parts.js";

/** @import { Vertex } from "./api.js" */
/** @import { View } from "./main.js" */

const HEADS = [
  "Node",
  "Runs",
  "#Shards",
  "#In",
  "#Out",
  "#Lag",
  "#Behind",
  "#Watermark (UTC)",
  "#Rejects",
  "#Checkpoint",
];

/** @param {View} view */
export function overview(view) {
  const { state, history } = view;
  const series = (/** @type {(name: string) => import("./history.js").Point[]} */ points) =>
    state.nodes.map(({ name }) => ({ name, points: points(name), isBehind: name === state.bottleneck?.node }));
  const rows = state.nodes.map((node) => row(view, node));
  return [
    h(
      "div",
      { class: "pair" },
      throughputChart(
        view,
        series((name) => history.rates(keys.read(name))),
      ),
      lagChart(
        view,
        series((name) => history.levels(keys.behind(name))),
      ),
    ),
    panel("nodes", "Nodes", null, rows.length ? table("Nodes", HEADS, rows) : empty("The pipeline file has no nodes.")),
  ];
}

/** A node's time and checkpoint are those of the shard that is furthest back. @param {View} view @param {Vertex} node */
function row({ history }, node) {
  const { records, seconds } = lag(node);
  const watermarks = node.shards.flatMap((shard) => shard.watermark ?? []).sort();
  const ages = node.shards.map((shard) => shard.checkpoint_age_seconds);
  const isRejecting = history.rate(keys.written(`${node.name}.rejects`));
  const rejects = whole(sum(node.shards.flatMap((shard) => Object.values(shard.rejects))));
  return [
    [link("node", node.name), healthTag(node)],
    KINDS[node.kind],
    whole(node.shard_count),
    rate(history.rate(keys.read(node.name))),
    rate(history.rate(keys.written(node.name))),
    whole(records),
    seconds > node.allowance_seconds ? tag(span(seconds), "warn") : span(seconds),
    moment(watermarks[0] ?? null),
    isRejecting ? tag(rejects, "bad") : rejects,
    ago(ages.length && !ages.includes(null) ? Math.max(...ages.map(Number)) : null),
  ];
}
