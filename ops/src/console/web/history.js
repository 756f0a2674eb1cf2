// The last ten minutes of the server's totals, and the rates that follow from them. Pure.

/** @import { State, Vertex } from "./api.js" */
/** @typedef {{ time: number, values: Map<string, number> }} Sample */
/** @typedef {{ time: number, value: number | null }} Point */

export const SPAN_MS = 600_000;
export const MOST_SAMPLES = 640;
/** A rate is the mean over about this long. Samples that are further apart than twice this have a gap between them. */
const RATE_MS = 5000;

/** The names of what is sampled. */
export const keys = {
  /** @param {string} stream */
  written: (stream) => `written ${stream}`,
  /** Without a stream, from all its inputs. @param {string} node */
  read: (node, stream = "") => `read ${node} ${stream}`,
  /** @param {string} node @param {number} shard */
  steps: (node, shard) => `steps ${node} ${shard}`,
  /** In seconds. Without a stream, the worst of all. @param {string} node */
  behind: (node, stream = "") => `behind ${node} ${stream}`,
};

/** @param {number[]} values */
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @param {Vertex} node */
export const lag = (node) => ({
  records: sum(node.shards.map((shard) => shard.lag_records)),
  seconds: Math.max(0, ...node.shards.map((shard) => shard.lag_seconds)),
});

export class History {
  /** @type {Sample[]} */
  samples = [];

  /** @param {State} state */
  add({ time, streams, nodes }) {
    const values = new Map();
    for (const { name, written } of streams) if (written !== null) values.set(keys.written(name), written);
    for (const node of nodes) {
      values.set(keys.read(node.name), sum(node.inputs.map((input) => input.read)));
      values.set(keys.behind(node.name), lag(node).seconds);
      for (const { shard, step } of node.shards) values.set(keys.steps(node.name, shard), step);
      for (const { stream, read, lag_seconds } of node.inputs) {
        values.set(keys.read(node.name, stream), read).set(keys.behind(node.name, stream), lag_seconds);
      }
    }
    // The server's clock can be set back.
    const kept = this.samples.filter((sample) => sample.time < time && sample.time >= time - SPAN_MS);
    this.samples = [...kept, { time, values }].slice(-MOST_SAMPLES);
  }

  /** Per second, at a sample. Null with too few samples, or if the total fell, as after a rewind. @param {string} key */
  rate(key, at = this.samples.length - 1) {
    if (at < 1 || this.#isAfterGap(at)) return null;
    let from = at - 1;
    while (from > 0 && this.samples[at].time - this.samples[from - 1].time <= RATE_MS) from -= 1;
    const [first, last] = [this.samples[from], this.samples[at]];
    const gained = (last.values.get(key) ?? NaN) - (first.values.get(key) ?? NaN);
    return gained >= 0 ? (gained * 1000) / (last.time - first.time) : null;
  }

  /** @param {string} key @returns {Point[]} */
  rates(key) {
    return this.samples.map(({ time }, at) => ({ time, value: this.rate(key, at) }));
  }

  /** @param {string} key @returns {Point[]} */
  levels(key) {
    return this.samples.map(({ time, values }, at) => ({
      time,
      value: this.#isAfterGap(at) ? null : (values.get(key) ?? null),
    }));
  }

  /** @param {number} at */
  #isAfterGap(at) {
    return at > 0 && this.samples[at].time - this.samples[at - 1].time > 2 * RATE_MS;
  }
}
