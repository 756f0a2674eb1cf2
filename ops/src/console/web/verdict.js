// The answer at the top of the page: is anything behind, and is it catching up?

import { h } from "./dom.js";
import { count, rate, span } from "./format.js";
import { ailment } from "./health.js";
import { keys, lag, sum } from "./history.js";
import { link } from "./parts.js";

/** @import { Child } from "./dom.js" */
/** @import { View } from "./main.js" */

/** @param {View} view */
export function verdict({ state, history }) {
  const node = state.nodes.find((it) => it.name === state.bottleneck?.node);
  const sources = state.streams.filter((stream) => !stream.writer);
  const flow = (/** @type {string[]} */ names) => {
    const rates = names.map((name) => history.rate(keys.written(name)));
    return rates.includes(null) ? null : sum(rates.map(Number));
  };
  const [broken, ...others] = state.nodes.filter((it) => ailment(it)?.isBroken);
  if (!node && broken) {
    const title = [
      link("node", broken.name),
      others.length ? ` and ${others.length} more need attention` : " needs attention",
    ];
    return banner("bad", title, `${ailment(broken)?.sentence} No record is overdue yet.`);
  }
  if (!node && sources.every((source) => source.written === 0)) {
    const command = h("code", {}, `stylus produce ${sources[0]?.name ?? "STREAM"} FILE`);
    return banner("quiet", "No records yet", ["Write some with ", command, ", and they will show here."]);
  }
  if (!node) {
    const arriving = flow(sources.map((source) => source.name));
    const pace =
      arriving === null ? "" : arriving ? ` Records arrive at ${rate(arriving)}.` : " No records are arriving.";
    return banner(
      "good",
      "Nothing is behind",
      `No record is overdue at any of ${count(state.nodes.length, "node")}.${pace}`,
    );
  }
  const { records, seconds } = lag(node);
  const [reading, arriving] = [history.rate(keys.read(node.name)), flow(node.inputs.map((input) => input.stream))];
  const shard = state.bottleneck?.shard ?? 0;
  // A sink commits only once it has gathered for its whole age.
  const isStopped = node.kind !== "sink" && history.rate(keys.steps(node.name, shard)) === 0;
  const stopped = `${node.shard_count > 1 ? `Shard ${shard}` : "It"} has stopped committing: check its process and its log.`;
  const backlog = `It has ${count(records, "record")} to read, and is ${span(seconds)} behind.`;
  // No step waits for an upload, so that explains no lag.
  const isExplained = node.kind === "sink" || node.shards.some((it) => it.state !== "running");
  const why = (isExplained && ailment(node)?.sentence) || (isStopped ? stopped : trend(records, reading, arriving));
  const words = `${backlog} ${why}`;
  return banner("warn", [link("node", node.name), " is the bottleneck"], words);
}

/** @param {number} records @param {number | null} reading @param {number | null} arriving */
function trend(records, reading, arriving) {
  if (reading === null || arriving === null) return "";
  const pace = `It reads ${rate(reading)} while ${rate(arriving)} arrive`;
  if (reading <= arriving) return `${pace}, so it is not catching up.`;
  return `${pace}, and at that pace catches up in ${span(Math.ceil(records / (reading - arriving)))}.`;
}

/** @param {"good" | "warn" | "bad" | "quiet"} tone @param {Child} title @param {Child} words */
export const banner = (tone, title, words) =>
  h("div", { id: "verdict", class: `verdict ${tone}`, "data-key": "verdict" }, h("h1", {}, title), h("p", {}, words));
