// The parts of the console that need no browser.

import assert from "node:assert/strict";
import { test } from "node:test";
import { clip, short, span } from "../../ops/src/console/web/format.js";
import { ailment } from "../../ops/src/console/web/health.js";
import { History, MOST_SAMPLES, SPAN_MS, keys } from "../../ops/src/console/web/history.js";
import { layout } from "../../ops/src/console/web/layout.js";

const KEY = keys.written("s");

/** @param {[seconds: number, written: number][]} totals */
function sampled(totals) {
  const history = new History();
  for (const [seconds, written] of totals) {
    const stream = {
      name: "s",
      kind: /** @type {const} */ ("source"),
      writer: null,
      partitions: 1,
      columns: [],
      written,
    };
    history.add({ pipeline: "p", time: seconds * 1000, bottleneck: null, warnings: [], nodes: [], streams: [stream] });
  }
  return history;
}

test("a rate is the mean of the last five seconds", () => {
  const totals = [0, 900, 1000, 1100, 1200, 1300, 1900];
  assert.equal(sampled(totals.map((total, at) => [at, total])).rate(KEY), 200);
});

test("no rate is made up from one sample, across a gap, or from a total that fell", () => {
  assert.equal(sampled([[0, 5]]).rate(KEY), null);
  assert.equal(
    sampled([
      [0, 5],
      [60, 500],
    ]).rate(KEY),
    null,
  );
  assert.equal(
    sampled([
      [0, 500],
      [1, 5],
    ]).rate(KEY),
    null,
  );
});

test("history is bounded in time and in size", () => {
  const every = (/** @type {number} */ seconds) => sampled(Array.from({ length: 2000 }, (_, at) => [at * seconds, at]));
  assert.equal(every(2).samples.length, SPAN_MS / 2000 + 1);
  assert.equal(every(0.1).samples.length, MOST_SAMPLES);
});

test("a node's ailment is the gravest that its shards have", () => {
  /** @param {string} kind @param {boolean} is_failing @param {string[]} states */
  const of = (kind, is_failing, ...states) =>
    ailment(/** @type {any} */ ({ kind, is_failing, shards: states.map((state, shard) => ({ shard, state })) }));
  assert.equal(of("sql", false, "running"), null);
  assert.equal(of("sink", true, "down")?.label, "down");
  assert.equal(of("sql", false, "down", "starting", "down")?.label, "2/3 down");
  assert.match(of("sink", true, "starting")?.sentence ?? "", /^Its destination is failing/);
  assert.equal(of("sql", true, "running", "starting")?.sentence, "Shard 1 is starting.");
  assert.match(of("sql", true, "running")?.sentence ?? "", /^Its uploads are failing/);
});

test("figures are short", () => {
  assert.deepEqual([0, 0.04, 7.26, 999.6, 12345, 4e6].map(short), ["0", "0", "7.3", "1k", "12.3k", "4M"]);
  assert.deepEqual([0, 0.012, 2.34, 119, 600, 1e6].map(span), ["0 s", "12 ms", "2.3 s", "119 s", "10 min", "12 d"]);
});

test("a long name keeps its end", () => {
  assert.deepEqual(
    [clip("sales_by_minute", 15), clip("sales_by_minute.archive", 15)],
    ["sales_by_minute", "sales_b…archive"],
  );
});

test("in any graph, edges run forward and nothing shares a cell", () => {
  let seed = 1;
  const below = (/** @type {number} */ bound) => (seed = (seed * 48271) % 2147483647) % bound;
  for (let round = 0; round < 300; round++) {
    const names = Array.from({ length: 1 + below(14) }, (_, at) => `n${at}`);
    const edges = names.flatMap((to, at) =>
      Array.from({ length: at && below(3) }, () => ({ from: names[below(at)], to })),
    );
    const { box, routes } = layout(names, edges);
    const cells = [...names.map(box), ...routes.flatMap((route) => route.cells.slice(1, -1))];
    assert.equal(new Set(cells.map((cell) => `${cell.rank} ${cell.lane}`)).size, cells.length);
    for (const { cells } of routes) {
      assert.ok(cells.length >= 3);
      assert.deepEqual(
        cells.map((cell) => cell.rank - cells[0].rank),
        [...cells.keys()],
      );
    }
  }
});
