// Takes the README's picture: the trending example under steady traffic, with a shard of its scorer frozen halfway.
// An argument names a folder for pictures of the other views too.

import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Folder, eventually, launch, write } from "./rig.js";

const TOPICS = ["music", "science", "sport"];
const TAGS = ["jazz", "vinyl", "comet", "quark", "derby", "judo", "relay", "opera"];
const [SECONDS, FROZEN_FROM, TICK_MS] = [57, 30, 100];

const folder = new Folder({ "pipeline.toml": readFileSync("../../pipelines/examples/trending/pipeline.toml", "utf8") });
const run = folder.start("run --listen 127.0.0.1:0 --http 127.0.0.1:0");
const browser = await launch();
let isFeeding = true;
try {
  const address = await run.console();
  await write(
    address,
    "pages",
    Array.from({ length: 300 }, (_, page) => ({ page, topic: TOPICS[page % 3] })),
  );
  const feeding = feed(address);
  await eventually(async () =>
    (await (await fetch(`${address}console/state`)).json()).nodes[3].shards[0].step.toFixed(),
  );
  const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, deviceScaleFactor: 1.5 });
  await page.goto(address);
  await sleep(FROZEN_FROM * 1000);
  process.kill(run.children("node scorer --shard 0 ")[0], "SIGSTOP");
  await sleep((SECONDS - FROZEN_FROM) * 1000);
  await page.screenshot({ path: "../../docs/console.png" });
  if (process.argv[2]) await tour(page, address, process.argv[2]);
  isFeeding = false;
  await feeding;
} finally {
  isFeeding = false;
  await Promise.all([browser.close(), folder.remove()]);
}

/** Event time runs at 30 times the clock. @param {string} address */
async function feed(address) {
  const [start, pick] = [Date.now(), (/** @type {number} */ bound) => Math.floor(Math.random() * bound)];
  for (let tick = 1; isFeeding; tick++) {
    const ts = new Date(Date.UTC(2025, 2, 1, 10) + tick * TICK_MS * 30).toISOString();
    const event = () => ({ ts, kind: pick(5) < 3 ? "post" : "view", page: pick(330), tag: TAGS[pick(TAGS.length)] });
    const events = Array.from({ length: 300 + 50 * Math.sin(tick / 45) }, event);
    await write(address, "events", tick % 150 ? events : [...events, { ...event(), page: "home" }]);
    await sleep(Math.max(0, start + tick * TICK_MS - Date.now()));
  }
}

/** @param {import("playwright-core").Page} page @param {string} address @param {string} to */
async function tour(page, address, to) {
  for (const [place, width, colorScheme] of /** @type {const} */ ([
    ["node/ranker", 1280, "light"],
    ["node/filterer", 1280, "dark"],
    ["stream/events", 1280, "light"],
    ["node/scorer", 390, "dark"],
    ["", 390, "light"],
  ])) {
    await page.setViewportSize({ width, height: 880 });
    await page.emulateMedia({ colorScheme });
    await page.goto(`${address}#/${place}`);
    for (let polls = 0; polls < 2; polls++) await page.waitForResponse("**/console/state");
    await page.screenshot({ path: `${to}/${place.split("/")[1] ?? "overview"}.png`, fullPage: true, scale: "css" });
  }
}
