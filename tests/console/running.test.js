// The console of `stylus run`, in a browser. The tests share one pipeline, and each goes on from the last.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { after, afterEach, before, describe, test } from "node:test";
import { Folder, PATIENCE_MS, eventually, launch, write } from "./rig.js";

const MARKUP = "<img src=x id=planted onerror=alert(1)><script id=planted>alert(1)</script>";
const PICKY = `def process(record, context):
    if "<" in record["tag"]:
        raise ValueError(record["tag"])
    return {"tag": record["tag"]}
`;
const TOPICS = [..."abcdefghijkl"];

describe("the console of a running pipeline", () => {
  const receiver = createServer((request, answer) => request.resume().on("end", () => answer.end()));
  /** Whatever the page should never do. @type {string[]} */
  const faults = [];
  /** @type {Folder} */ let folder;
  /** @type {import("./rig.js").Command} */ let run;
  /** @type {import("playwright-core").Browser} */ let browser;
  /** @type {import("playwright-core").Page} */ let page;
  let address = "";

  /** @param {string} selector @param {RegExp} pattern */
  const shows = (selector, pattern) =>
    eventually(async () => assert.match((await page.locator(selector).allTextContents()).join("\n"), pattern));
  const open = (/** @type {string} */ place) => page.goto(`${address}#/${place}`);
  /** @param {string} time @param {string[]} topics */
  const post = (time, topics, tag = "tea") =>
    write(
      address,
      "events",
      topics.map((topic) => ({ ts: `2025-03-01T${time}Z`, topic, tag })),
    );

  before(async () => {
    await once(receiver.listen(0, "127.0.0.1"), "listening");
    const { port } = /** @type {import("node:net").AddressInfo} */ (receiver.address());
    const files = { "pipeline.toml": readFileSync("pipeline.toml", "utf8"), "picky.py": PICKY };
    folder = new Folder(files, { KEY: "hunter2", PORT: String(port) });
    run = folder.start("run --listen 127.0.0.1:0 --http 127.0.0.1:0");
    [address, browser] = await Promise.all([run.console(), launch()]);
    page = await browser.newPage({ viewport: { width: 1280, height: 900 }, colorScheme: "light" });
    page.setDefaultTimeout(PATIENCE_MS);
    page.on("pageerror", (error) => faults.push(String(error)));
    page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`));
    page.on("console", (line) => /Security Policy|Trusted/.test(line.text()) && faults.push(line.text()));
    page.on("request", (it) => (it.url().startsWith(address) && it.method() === "GET") || faults.push(it.url()));
  });
  afterEach(() => assert.deepEqual(faults.splice(0), []));
  after(async () => {
    await Promise.all([browser?.close(), folder?.remove()]);
    receiver.close();
  });

  test("it says that it is loading, and then that there are no records", async () => {
    await page.route("**/console/state", (route) => shows("#verdict", /^Loading/).then(() => route.continue()), {
      times: 1,
    });
    await open("");
    await shows("#verdict", /^No records yet.*stylus produce events/);
    await shows(".box .title", /^events\nkept\ntotals\nscorer\npicky\ncopy\nhook$/);
    assert.equal(await page.locator(".edge").count(), 6);
  });

  test("a partition that was never written holds the watermark, two nodes upstream", async () => {
    await post("10:00:30", ["a"]);
    await open("stream/events");
    await shows("#tail .place", /^[01]:0$/);
    const other = (await page.locator("#tail .place").innerText()).startsWith("0") ? 1 : 0;
    await open("node/totals");
    await shows(
      ".trail li",
      RegExp(`^totals waits for partition 0 of kept\nkept waits for partition ${other} of events$`),
    );
    await shows("#watermark", RegExp(`no window can close.*Partition ${other} of events has no watermark yet`));
  });

  test("then the slowest partition does, less its lateness", async () => {
    await post("10:00:40", TOPICS);
    await post("10:05:00", ["a"]);
    await shows("#watermark", /ends after 2025-03-01 10:00:30 UTC.*furthest back.*lateness of 10 s/);
    await shows("#watermark tbody tr", /holds it.*10:00:30\n.*10:04:50$/);
    await post("10:05:00", TOPICS);
    await shows("#watermark", /ends after 2025-03-01 10:04:50 UTC/);
    await shows("#tail", /"window_start":"2025-03-01T10:00:00Z","topic":"a","hits":2/);
  });

  test("edges and charts show the rate", async () => {
    await open("");
    await eventually(async () => {
      await post("10:05:00", TOPICS);
      assert.match((await page.locator('[data-edge="events kept"] .rate').textContent()) ?? "", /^[1-9][\d.]*\/s$/);
    });
    await shows("#throughput .legend", /kept [1-9]/);
    assert.match((await page.locator("#throughput .series path").first().getAttribute("d")) ?? "", /^M[\d. ]+L/);
  });

  test("a frozen node is the bottleneck, and holds the watermark of those after it", async () => {
    const state = async () => (await fetch(`${address}console/state`)).json();
    await eventually(async () => assert.equal((await state()).nodes[0].inputs[0].lag_records, 0));
    const [pid] = run.children("node kept ");
    process.kill(pid, "SIGSTOP");
    await post("10:06:00", TOPICS);
    await shows("#verdict", /^kept is the bottleneckIt has 12 records to read.*It is down/);
    await shows(".box.bottleneck", /^kept.*Bottleneck$/);
    await shows(".edge.behind .lag", /^12 · [\d.]+ s$/);
    await shows("#lag .legend", /kept [1-9][\d.]* s/);
    await open("node/totals");
    await shows(".cause", /^Shard 0 of kept is behind: it has \d+ records? to read/);
    process.kill(pid, "SIGCONT");
    await shows("#verdict", /^Nothing is behind/);
    await shows("#watermark", /ends after 2025-03-01 10:05:50 UTC/);
  });

  test("a shard that is down is shown so, though it has nothing to read", async () => {
    const [pid] = run.children("node totals --shard 1 ");
    process.kill(pid, "SIGSTOP");
    await shows("#verdict", /^totals needs attentionShard 1 is down/);
    await shows(".box.broken", /^totals.*1\/2 down$/);
    await shows("#shards tbody td:first-child", /^0\n1down$/);
    process.kill(pid, "SIGCONT");
    await shows("#verdict", /^Nothing is behind/);
  });

  test("a frozen shard that reads only what the other sends it holds the watermark", async () => {
    const [pid] = run.children("node totals --shard 1 ");
    process.kill(pid, "SIGSTOP");
    await post("10:06:05", TOPICS);
    await shows(".trail li", /^totals waits for its own shard 1$/);
    // Shards tell each other only the start of the first window that is open.
    await shows("#watermark", /ends after 2025-03-01 10:05:00 UTC.*Shard 1 of totals is behind/);
    process.kill(pid, "SIGCONT");
    await shows("#watermark", /ends after 2025-03-01 10:05:55 UTC.*furthest back/);
  });

  test("each kind of node shows what it runs, its shards and its checkpoints", async () => {
    const kinds = {
      kept: /^QuerySELECT ts, topic, tag FROM events WHERE tag NOT IN \('<img src=x id=planted>', '\${KEY}', '\${UNSET}'\)/,
      scorer: /^Processorscorer/,
      picky: /^Scriptpicky\.py/,
      copy: /^Programsh …/,
      hook: /^Destinationa webhook, set by \${PORT}/,
      totals: /^QuerySELECT window_start/,
    };
    for (const [name, text] of Object.entries(kinds)) {
      await page.locator(`.box[data-name=${name}]`).click();
      await shows("#definition", text);
      await shows("#shards tbody td:nth-child(2)", /^[1-9]/);
    }
    await shows("#shards tbody tr", /^0.* ago.* ago\n1.* ago.* ago$/);
  });

  test("markup in records, rejects and addresses stays text", async () => {
    const isText = async (/** @type {string} */ selector) => {
      await shows(selector, RegExp(MARKUP.replace(/[()]/g, "\\$&")));
      assert.equal(await page.locator("#planted").count(), 0);
    };
    await post("10:06:00", ["a"], MARKUP);
    await write(address, "events", [{ ts: "2025-03-01T10:06:00Z", topic: "a", tag: "tea" }, MARKUP]);
    await open("stream/events");
    await isText("#tail");
    await open("node/kept");
    await isText("#rejects li code");
    await shows("#rejects header", /1 malformed/);
    await open("node/picky");
    await isText("#rejects li p");
    await open(`node/${MARKUP}`);
    await shows(".view", /no such node/);
    assert.equal(await page.locator("#planted").count(), 0);
  });

  test("the policy keeps even a script from writing markup", async () => {
    await assert.rejects(
      page.evaluate(() => void (document.body.innerHTML = "<b>")),
      /TrustedHTML/,
    );
    await eventually(() => assert.notDeepEqual(faults.splice(0), []));
    assert.match(
      (await fetch(address)).headers.get("content-security-policy") ?? "",
      /^default-src 'none'; script-src 'self';/,
    );
  });

  test("the tail is live and bounded, keeps digits, cuts long records, and can be paused", async () => {
    await open("stream/events");
    await post("10:06:00", Array(500).fill("a"), "flood");
    await shows("#tail li:first-child", /flood/);
    await eventually(async () => assert.equal(await page.locator("#tail li").count(), 50));
    const long = `{"ts":"2025-03-01T10:06:00Z","topic":"a","tag":"","id":9007199254740993,"pad":"${"é".repeat(9000)}"}`;
    await write(address, "events", [long]);
    await shows("#tail li:first-child", /9007199254740993.*cut; 18,081 bytes in all$/);
    await page.getByRole("button", { name: "Pause" }).click();
    await post("10:06:00", ["a"], "meanwhile");
    for (let polls = 0; polls < 3; polls++) await page.waitForResponse("**/console/state");
    assert.doesNotMatch(await page.locator("#tail").innerText(), /meanwhile/);
    await page.keyboard.press("Enter");
    await shows("#tail li:first-child", /meanwhile/);
  });

  test("no secret is sent to the page", async () => {
    const state = await (await fetch(`${address}console/state`)).text();
    const tails = JSON.parse(state).streams.map(async (/** @type {{ name: string }} */ { name }) =>
      (await fetch(`${address}console/newest?stream=${name}`)).text(),
    );
    const sent = [state, ...(await Promise.all(tails))].join();
    assert.match(sent, /picky\.py.*ValueError/s);
    assert.doesNotMatch(sent, /hunter2/);
  });

  test("the keyboard reaches nodes and charts, and keeps its place while the page changes", async () => {
    await open("");
    await page.locator("#theme").focus();
    for (const key of ["Tab", "ArrowRight", "ArrowRight", "Enter"]) await page.keyboard.press(key);
    await shows(".heading h2", /^totals$/);
    for (let polls = 0; polls < 2; polls++) await page.waitForResponse("**/console/state");
    await shows(".box:focus-visible .title", /^totals$/);
    await page.keyboard.press("Escape");
    await shows("#nodes h3", /Nodes/);
    await page.locator("#lag .chart").press("ArrowLeft");
    await shows("#lag .aside", /^at \d\d:\d\d:\d\d UTC$/);
  });

  test("it is light or dark as the system is, unless the button says otherwise", async () => {
    const paper = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
    const light = await paper();
    await page.emulateMedia({ colorScheme: "dark" });
    assert.deepEqual([light, await paper()], ["rgb(246, 247, 249)", "rgb(15, 18, 23)"]);
    await page.locator("#theme").click();
    await page.reload();
    assert.equal(await paper(), light);
  });

  test("on a phone the graph stands upright, and no view is wider than the screen", async () => {
    await page.setViewportSize({ width: 360, height: 740 });
    for (const [place, panel] of [
      ["", "#nodes"],
      ["node/picky", "#rejects li"],
      ["stream/events", "#tail li"],
    ]) {
      await open(place);
      await shows(panel, /./);
      await eventually(async () => assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= 360)));
    }
    const [first, second] = await Promise.all([0, 1].map((at) => page.locator(".box .face").nth(at).boundingBox()));
    assert.ok(first && second && first.x === second.x && first.y < second.y);
  });

  test("it says when the server has gone, keeps the last figures, and comes back by itself", async () => {
    await run.kill();
    await shows("#verdict", /^DisconnectedTrying again.*figures below are from/);
    await shows("#link", /^Disconnected$/);
    assert.equal(await page.locator(".box").count(), 7);
    folder.start(`broker --listen 127.0.0.1:0 --http ${new URL(address).host}`);
    await shows("#link", /^Live$/);
  });
});
