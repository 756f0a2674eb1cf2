// One node: what it runs, its shards and checkpoints, its watermark, its rejects and its results.

import { lagChart, throughputChart } from "./chart.js";
import { h } from "./dom.js";
import { KINDS, ago, count, moment, span, whole } from "./format.js";
import { sql } from "./highlight.js";
import { keys, sum } from "./history.js";
import { heading, healthTag, link, panel, table, tag } from "./parts.js";
import { rejectsPanel, tailPanel } from "./records.js";
import { watermarkPanel } from "./watermark.js";

/** @import { Vertex } from "./api.js" */
/** @import { View } from "./main.js" */

const TITLES = { sql: "Query", rust: "Processor", python: "Script", command: "Program", sink: "Destination" };
const STATES = { none: "stateless", local: "state in RocksDB", remote: "remote state" };
const HEADS = ["Shard", "#Step", "#Lag", "#Behind", "#Watermark (UTC)", "#Rejects", "#Checkpoint", "#Upload"];

/** @param {View} view @param {Vertex} node */
export function nodeView(view, node) {
  const { history, state } = view;
  const { name, kind, inputs, semantics } = node;
  const flows = inputs.map(({ stream }) => ({
    name: `from ${stream}`,
    points: history.rates(keys.read(name, stream)),
  }));
  if (kind !== "sink") flows.push({ name: "results", points: history.rates(keys.written(name)) });
  const lags = inputs.map(({ stream, lag_seconds }) => ({
    name: stream,
    points: history.levels(keys.behind(name, stream)),
    isBehind: inputs.length === 1 && lag_seconds > node.allowance_seconds,
  }));
  const guarantee =
    semantics.state === semantics.output ? semantics.state : `${semantics.state} state, ${semantics.output} output`;
  return [
    heading(
      name,
      tag(KINDS[kind]),
      kind !== "sink" && [tag(STATES[node.state]), tag(guarantee)],
      state.bottleneck?.node === name && tag("bottleneck", "warn"),
      healthTag(node),
    ),
    h("div", { class: "pair" }, throughputChart(view, flows), lagChart(view, lags)),
    h("div", { class: "pair" }, definition(view, node), watermarkPanel(state, node)),
    shards(node),
    rejectsPanel(view, node),
    kind !== "sink" && tailPanel(view, name),
  ];
}

/** @param {View} view @param {Vertex} node */
function definition({ state }, { name, kind, text, inputs }) {
  const list = (/** @type {string[]} */ names) => names.map((it, at) => [at > 0 && ", ", link("stream", it)]);
  const written = state.streams.filter((stream) => stream.writer === name).map((stream) => stream.name);
  return panel(
    "definition",
    TITLES[kind],
    null,
    text && h("pre", { class: "code", tabindex: 0 }, kind === "sql" ? sql(text) : text),
    h(
      "dl",
      {},
      [h("dt", {}, "Reads"), h("dd", {}, list(inputs.map((input) => input.stream)))],
      [h("dt", {}, "Writes"), h("dd", {}, list(written))],
    ),
  );
}

/** @param {Vertex} node */
function shards(node) {
  const rows = node.shards.map((shard) => [
    [
      String(shard.shard),
      shard.state !== "running" && tag(shard.state, shard.state === "down" ? "bad" : ""),
      shard.step === 0 && tag("no step yet"),
      shard.differing_steps > 0 && tag(`${count(shard.differing_steps, "repeated step")} differed`, "bad"),
    ],
    whole(shard.step),
    whole(shard.lag_records),
    shard.lag_seconds > node.allowance_seconds ? tag(span(shard.lag_seconds), "warn") : span(shard.lag_seconds),
    moment(shard.watermark),
    whole(sum(Object.values(shard.rejects))),
    ago(shard.checkpoint_age_seconds),
    ago(shard.upload_age_seconds),
  ]);
  const cadence = `checkpoints every ${span(node.checkpoint_seconds)}, uploads every ${span(node.upload_seconds)}`;
  return panel("shards", "Shards", node.kind !== "sink" && cadence, table("Shards", HEADS, rows));
}
