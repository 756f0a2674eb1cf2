// The console of `stylus broker` and `stylus monitor`.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Folder, eventually, launch, write } from "./rig.js";

const BROKER = "broker --listen 127.0.0.1:0 --http 127.0.0.1:0";
const PIPELINE = `name = "web"
prefix = "test"
broker = "\${HOME_BROKER}"

[streams.hits]
broker = ["\${HOME_BROKER}", "\${OTHER_BROKER}"]
time = "ts"
lateness = "0s"
idle = "1s"
columns = { ts = "timestamp" }

[nodes.counts]
sql = "SELECT window_start, count(*) AS hits FROM TUMBLE(hits, ts, INTERVAL '1' MINUTE) GROUP BY window_start"
`;

test("a broker with no pipeline file says how to get a console", async (context) => {
  const [folder, browser] = [new Folder({}), await launch()];
  context.after(() => Promise.all([browser.close(), folder.remove()]));
  const page = await browser.newPage();
  await page.goto(await folder.start(BROKER).console());
  await eventually(async () =>
    assert.match(await page.locator("#verdict").innerText(), /no pipeline file.*stylus monitor/s),
  );
});

test("a monitor follows a source on two brokers, through idleness and the loss of each", async (context) => {
  const folders = [new Folder({}), new Folder({})];
  context.after(() => Promise.all(folders.map((folder) => folder.remove())));
  const [home, other] = folders.map((folder) => folder.start(BROKER));
  const [HOME_BROKER, OTHER_BROKER] = await Promise.all([home, other].map((it) => it.logged("listening on ")));
  const folder = new Folder({ "pipeline.toml": PIPELINE }, { HOME_BROKER, OTHER_BROKER });
  folders.push(folder);
  const [address, node] = [await folder.start("monitor --http 127.0.0.1:0").console(), folder.start("node counts")];
  const get = async (/** @type {string} */ path) => (await fetch(`${address}console/${path}`)).json();
  /** @returns {Promise<import("../../ops/src/console/web/api.js").State>} */
  const state = () => get("state");
  const brokers = await Promise.all([home, other].map((broker) => broker.console()));
  /** @param {number} broker @param {string} time */
  const hit = (broker, time) => eventually(() => write(brokers[broker], "test.hits", [{ ts: `2025-03-01T${time}Z` }]));

  await hit(0, "10:00:00");
  await hit(1, "10:07:00");
  await eventually(async () => {
    const {
      nodes: [{ hold, inputs }],
      streams,
    } = await state();
    assert.deepEqual(
      [hold?.cause, hold?.path[0].partition, hold?.path[0].watermark],
      ["idle", 1, "2025-03-01T10:07:00Z"],
    );
    assert.deepEqual([streams[0].written, inputs[0].stream, inputs[0].read, inputs[0].lag_records], [2, "hits", 2, 0]);
  });
  const { records } = await get("newest?stream=hits");
  assert.deepEqual(records.map((/** @type {{ partition: number }} */ it) => it.partition).sort(), [0, 1]);
  assert.deepEqual(await get("newest?stream=counts.journal"), { error: "the pipeline has no such stream" });

  await node.kill();
  await hit(0, "10:08:00");
  await hit(1, "10:08:00");
  await eventually(async () => {
    const {
      nodes: [{ hold, inputs }],
      bottleneck,
    } = await state();
    assert.deepEqual([bottleneck, hold?.cause, inputs[0].lag_records], [{ node: "counts", shard: 0 }, "unread", 2]);
  });
  await other.kill();
  assert.match((await state()).warnings.join(), /holds hits does not answer/);
  await home.kill();
  assert.deepEqual(await get("state"), { error: "the broker does not answer" });
});

test("behind a token the page works for a reader, and for nobody else", async (context) => {
  const pipeline = 'name = "web"\n[streams.hits]\ncolumns = { page = "text" }\n';
  const [folder, browser] = [new Folder({ "pipeline.toml": pipeline, tokens: "read r\n" }), await launch()];
  context.after(() => Promise.all([browser.close(), folder.remove()]));
  const address = await folder.start(`${BROKER} --tokens tokens`).console();
  for (const path of ["", "console/main.js", "console/state", "console/newest?stream=hits"]) {
    assert.equal((await fetch(address + path)).status, 401);
  }
  const page = await browser.newPage({ httpCredentials: { username: "anyone", password: "r" } });
  await page.goto(`${address}#/stream/hits`);
  await eventually(async () => assert.match(await page.locator("#tail").innerText(), /No records yet/));
});
