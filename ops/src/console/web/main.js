// Polls the server, and draws the page that the address names. Every view is a function of what is held here.

import * as api from "./api.js";
import { listen } from "./controls.js";
import { h, show } from "./dom.js";
import { clock } from "./format.js";
import { graph } from "./graph.js";
import { History } from "./history.js";
import { nodeView } from "./node.js";
import { overview } from "./overview.js";
import { empty, heading } from "./parts.js";
import { streamView } from "./stream.js";
import { Tail } from "./tail.js";
import { offerThemes } from "./theme.js";
import { banner, verdict } from "./verdict.js";

/**
 * @typedef {{ state: api.State, history: History, route: { kind: string, name: string }, tails: Map<string, Tail>,
 *   pointed: number | null, widths: { whole: number, half: number } }} View
 */

const POLL_MS = 1000;

const element = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const [main, history] = [element("main"), new History()];
/** @type {api.State | null} */
let state = null;
/** Why the last poll failed. @type {api.Fault | null} */
let fault = null;
/** Those of the view. @type {Map<string, Tail>} */
let tails = new Map();
/** @type {number | null} */
let pointed = null;

/** Names need no escapes, so one that has any names nothing. */
function route() {
  const [, kind = "", name = ""] = location.hash.split("/");
  return { kind, name };
}

function draw() {
  const link = element("link");
  link.className = fault ? "bad" : state ? "good" : "";
  show(link, fault ? (fault.status === 404 ? "No pipeline" : "Disconnected") : state ? "Live" : "Connecting");
  main.classList.toggle("stale", Boolean(fault));
  if (!state)
    return show(main, fault ? trouble(fault) : banner("quiet", "Loading…", "Asking where the pipeline stands."));
  show(element("pipeline"), state.pipeline);
  document.title = [route().name, state.pipeline, "Stylus"].filter(Boolean).join(" · ");
  const view = { state, history, route: route(), tails, pointed, widths: widths() };
  show(
    main,
    fault ? trouble(fault) : verdict(view),
    state.warnings.map((warning) => h("p", { class: "warning" }, `${warning}.`)),
    graph(view, view.widths.whole),
    h("div", { class: "view", "data-key": location.hash }, chosen(view)),
  );
}

/** @param {View} view */
function chosen(view) {
  const { kind, name } = view.route;
  if (!kind) return overview(view);
  const node = kind === "node" && view.state.nodes.find((it) => it.name === name);
  const stream = kind === "stream" && view.state.streams.find((it) => it.name === name);
  if (node) return nodeView(view, node);
  return stream ? streamView(view, stream) : [heading("Not found"), empty("The pipeline has no such node or stream.")];
}

/** @param {api.Fault} fault */
function trouble({ status, message }) {
  if (status === 404) {
    const how = [
      "Start it with ",
      h("code", {}, "-f FILE"),
      ", or run ",
      h("code", {}, "stylus monitor"),
      " beside it.",
    ];
    return banner("quiet", "This process has no pipeline file", how);
  }
  const shown = state ? ` The figures below are from ${clock(state.time)} UTC.` : "";
  return banner("bad", "Disconnected", `Trying again, as ${message}.${shown}`);
}

/** The room inside a whole panel, and inside one of a pair. The style sheet decides both. */
function widths() {
  const style = getComputedStyle(main);
  const [columns, gap, inset] = ["--columns", "--gap", "--inset"].map((it) => parseFloat(style.getPropertyValue(it)));
  const [outer, frame] = [main.clientWidth - 2 * parseFloat(style.paddingLeft), 2 * (inset + 1)];
  return { whole: outer - frame, half: Math.floor((outer - (columns - 1) * gap) / columns - frame) };
}

function refreshTails() {
  const { kind, name } = route();
  const wanted = kind === "node" ? [name, `${name}.rejects`] : [name];
  const streams = wanted.filter((it) => state?.streams.some((stream) => stream.name === it));
  tails = new Map(streams.map((stream) => [stream, tails.get(stream) ?? new Tail(stream)]));
  for (const tail of tails.values()) tail.refresh().then(draw);
}

async function poll() {
  const pause = new Promise((resolve) => setTimeout(resolve, POLL_MS));
  // A tab that nobody looks at costs the broker nothing.
  if (!document.hidden) {
    try {
      state = await api.state();
      fault = null;
      history.add(state);
      refreshTails();
    } catch (error) {
      fault = error instanceof api.Fault ? error : new api.Fault(0, "its answer could not be read");
    }
  }
  pause.then(poll);
  draw();
}

offerThemes(element("theme"));
listen(main, {
  point(move) {
    pointed = move(pointed);
    draw();
  },
  pause(stream) {
    const tail = tails.get(stream);
    if (tail) tail.isPaused = !tail.isPaused;
    draw();
  },
});
addEventListener("hashchange", () => {
  pointed = null;
  refreshTails();
  draw();
  // On a phone the graph fills the screen, and would hide that anything had happened.
  const head = main.querySelector(".heading");
  if (head && head.getBoundingClientRect().bottom > innerHeight - 80) head.scrollIntoView();
});
new ResizeObserver(() => requestAnimationFrame(draw)).observe(main);
draw();
poll();
