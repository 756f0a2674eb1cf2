// The pipeline as a graph: left to right, or top to bottom on a narrow screen.

import { h, svg } from "./dom.js";
import { KINDS, clip, count, rate, short, span, whole } from "./format.js";
import { ailment } from "./health.js";
import { keys } from "./history.js";
import { layout } from "./layout.js";
import { address } from "./parts.js";

/** @import { Input, Vertex } from "./api.js" */
/** @import { View } from "./main.js" */
/** @import { Cell } from "./layout.js" */
/** @typedef {{ kind: "node" | "stream", name: string, about: string, note: string, tone: string,
 *   trouble?: string }} Box */
/** @typedef {{ x: number, y: number }} Spot */

const BOX = { width: 136, height: 68 };
const MARGIN = { x: 6, y: 14 };
const NARROW = 640;
/** A graph that does not fit shrinks this far, and then scrolls. */
const LEAST_SCALE = 0.8;
/** An edge changes lanes this far from a box. */
const BEND = 14;
const RADIUS = 6;

/** @param {View} view @param {number} width */
export function graph(view, width) {
  const { state, route } = view;
  const boxes = boxesOf(view);
  const writer = (/** @type {string} */ name) => state.streams.find((it) => it.name === name)?.writer ?? name;
  const edges = state.nodes.flatMap((node) =>
    node.inputs.map((input) => ({ from: writer(input.stream), to: node.name, node, input })),
  );
  const grid = layout(
    boxes.map((box) => box.name),
    edges,
  );
  const [isUpright, gaps] = [width < NARROW, (grid.ranks - 1) / 2];
  const room = (width - 2 * MARGIN.x - BOX.width) / Math.max(1, gaps);
  const [depth, breadth] = isUpright ? [BOX.height, BOX.width] : [BOX.width, BOX.height];
  const stride = Math.floor(isUpright ? depth + 84 : Math.min(depth + 190, Math.max(depth + 116, room)));
  const pitch = breadth + (isUpright ? 22 : 26);
  /** @param {number} along @param {number} across @returns {Spot} */
  const spot = (along, across) => ({
    x: MARGIN.x + (isUpright ? across : along),
    y: MARGIN.y + (isUpright ? along : across),
  });
  const along = (/** @type {Cell} */ cell) => (cell.rank / 2) * stride + depth / 2;
  const across = (/** @type {Cell} */ cell) => cell.lane * pitch + breadth / 2;

  const lines = grid.routes.map(({ edge, cells }) => {
    const [first, label, last] = [cells[0], cells[cells.length - 2], cells[cells.length - 1]];
    const corners = [spot(along(first) + depth / 2, across(first))];
    for (const [at, to] of cells.slice(1).entries()) {
      const from = cells[at];
      const turn = from.rank % 2 ? along(to) - depth / 2 - BEND - 4 : along(from) + depth / 2 + BEND;
      if (from.lane !== to.lane) corners.push(spot(turn, across(from)), spot(turn, across(to)));
    }
    corners.push(spot(along(last) - depth / 2 - 1, across(last)));
    return line(view, edge, corners, spot(along(label) - 3, across(label)), isUpright);
  });
  // Where lines share a stretch, the one that matters most is on top.
  const weight = (/** @type {Element} */ it) => ["flowing", "behind"].findIndex((tone) => it.classList.contains(tone));
  lines.sort((a, b) => weight(a) - weight(b));
  const cards = boxes
    .map((box) => ({ box, cell: grid.box(box.name) }))
    .sort((a, b) => a.cell.rank - b.cell.rank || a.cell.lane - b.cell.lane)
    .map(({ box, cell }) => {
      const isChosen = route.kind === box.kind && route.name === box.name;
      return card(box, spot(along(cell) - depth / 2, across(cell) - breadth / 2), isChosen, isUpright);
    });
  const end = spot(gaps * stride + depth, (grid.lanes - 1) * pitch + breadth);
  const [wide, tall] = [end.x + MARGIN.x, end.y + MARGIN.y];
  const scale = Math.min(1, Math.max(LEAST_SCALE, width / wide));
  const frame = { viewBox: `0 0 ${wide} ${tall}`, width: Math.floor(wide * scale), height: Math.floor(tall * scale) };
  const picture = svg("svg", { ...frame, role: "group" }, lines, cards);
  return h("nav", { id: "graph", class: "scroll", "data-key": "graph", "aria-label": "Pipeline" }, picture);
}

/** @param {View} view @returns {Box[]} */
function boxesOf({ state, history }) {
  const sources = state.streams.filter((stream) => !stream.writer);
  return [
    ...sources.map(({ name, kind, partitions, written }) => ({
      kind: /** @type {const} */ ("stream"),
      name,
      about: kind === "table" ? "Table" : count(partitions, "partition"),
      note: kind === "table" ? `${short(written)} records` : `${rate(history.rate(keys.written(name)))} in`,
      tone: "",
    })),
    ...state.nodes.map((node) => {
      const flow = node.kind === "sink" ? keys.read(node.name) : keys.written(node.name);
      const found = ailment(node);
      return {
        kind: /** @type {const} */ ("node"),
        name: node.name,
        about: `${KINDS[node.kind]} · ${count(node.shard_count, "shard")}`,
        note: `${rate(history.rate(flow))} out`,
        tone: state.bottleneck?.node === node.name ? "bottleneck" : "",
        trouble: found?.isBroken ? found.label : "",
      };
    }),
  ];
}

/** @param {Box} box @param {Spot} corner @param {boolean} isChosen @param {boolean} isUpright */
function card({ kind, name, about, note, tone, trouble }, { x, y }, isChosen, isUpright) {
  // Beside the arrow that comes from above.
  const flag = BOX.width - (isUpright ? 60 : 88);
  const label = [name, tone, trouble, about, note].filter(Boolean).join(", ");
  const attributes = {
    href: address(kind, name),
    class: `box ${kind} ${tone || (trouble ? "broken" : "")}`,
    "data-name": name,
  };
  return svg(
    "a",
    { ...attributes, "aria-label": label, "aria-current": isChosen && "page", transform: `translate(${x} ${y})` },
    svg("title", {}, name),
    svg("rect", { class: "ring", x: -4, y: -4, width: BOX.width + 8, height: BOX.height + 8, rx: 12 }),
    svg("rect", { class: "face", x: 0.5, y: 0.5, width: BOX.width - 1, height: BOX.height - 1, rx: 8 }),
    svg("text", { class: name.length > 12 ? "title long" : "title", x: 12, y: 24 }, clip(name, 15)),
    svg("text", { x: 12, y: 41 }, about),
    svg("text", { class: trouble ? "note trouble" : "note", x: 12, y: 56 }, trouble || note),
    tone && svg("rect", { class: "flag", x: flag, y: -9, width: 80, height: 18, rx: 9 }),
    tone && svg("text", { class: "flag", x: flag + 40, y: 4 }, "Bottleneck"),
  );
}

/**
 * @param {View} view @param {{ from: string, node: Vertex, input: Input }} edge
 * @param {Spot[]} corners @param {Spot} label @param {boolean} isUpright
 */
function line({ history }, { from, node, input }, corners, label, isUpright) {
  const flow = history.rate(keys.read(node.name, input.stream));
  const { stream, lag_records, lag_seconds } = input;
  const tone = lag_seconds > node.allowance_seconds ? "behind" : flow ? "flowing" : "";
  const lag = lag_seconds >= 1 ? `${short(lag_records)} · ${span(lag_seconds)}` : `lag ${short(lag_records)}`;
  const tip = corners[corners.length - 1];
  const arrow = isUpright ? "l-4 -7h8z" : "l-7 -4v8z";
  const [x, above, below] = isUpright ? [label.x + 9, label.y - 4, label.y + 11] : [label.x, label.y - 8, label.y + 17];
  const text = { x, "text-anchor": isUpright ? "start" : "middle" };
  return svg(
    "g",
    { class: `edge ${tone}`, "data-edge": `${stream} ${node.name}`, role: "img" },
    svg("title", {}, `${stream} to ${node.name}: ${rate(flow)}, ${whole(lag_records)} unread for ${span(lag_seconds)}`),
    svg("path", { class: "line", d: rounded(corners) }),
    svg("path", { class: "arrow", d: `M${tip.x} ${tip.y}${arrow}` }),
    stream !== from && svg("text", { ...text, y: above - 14 }, clip(stream.slice(from.length), 12)),
    svg("text", { ...text, class: "rate", y: above }, rate(flow)),
    svg("text", { ...text, class: "lag", y: below }, lag),
  );
}

/** A path through right angles, with each rounded. @param {Spot[]} corners */
function rounded(corners) {
  /** @param {Spot} from @param {Spot} to */
  const toward = (from, to) =>
    `${from.x + RADIUS * Math.sign(to.x - from.x)} ${from.y + RADIUS * Math.sign(to.y - from.y)}`;
  const steps = corners.map((corner, at) => {
    const [before, after, here] = [corners[at - 1], corners[at + 1], `${corner.x} ${corner.y}`];
    if (!before) return `M${here}`;
    return after ? `L${toward(corner, before)}Q${here} ${toward(corner, after)}` : `L${here}`;
  });
  return steps.join("");
}
