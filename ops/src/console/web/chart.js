// A line chart of the recent past.

import { h, svg } from "./dom.js";
import { clock, short, span } from "./format.js";
import { SPAN_MS } from "./history.js";
import { panel } from "./parts.js";

/** @import { Point } from "./history.js" */
/** @import { View } from "./main.js" */
/** @typedef {{ name: string, points: Point[], isBehind?: boolean }} Series */

const HEIGHT = 168;
const EDGE = { left: 50, right: 6, top: 10, bottom: 24 };
/** As many as theme.css has colours for. */
const MOST_SERIES = 6;
/** The time axis widens as there is more to show. */
const SPANS_MS = [60_000, 90_000, 120_000, 180_000, 240_000, 360_000, 480_000];
const SECONDS = [0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200];

/** @param {View} view @param {Series[]} series */
export const throughputChart = (view, series) =>
  chart(view, { id: "throughput", title: "Throughput", unit: "records a second", text: short, step: decimal }, series);

/** @param {View} view @param {Series[]} series */
export function lagChart(view, series) {
  const step = (/** @type {number} */ least) => SECONDS.find((it) => it >= least) ?? 86400 * decimal(least / 86400);
  return chart(view, { id: "lag", title: "Lag", unit: "age of the oldest unread record", text: span, step }, series);
}

/** The least of 1, 2, 5, 10, 20… that is at least `least`. @param {number} least */
function decimal(least) {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, least)));
  return power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
}

/**
 * @param {View} view
 * @param {{ id: string, title: string, unit: string, text: (value: number | null) => string,
 *   step: (least: number) => number }} kind
 * @param {Series[]} all
 */
function chart({ history: { samples }, state, pointed, widths }, { id, title, unit, text, step }, all) {
  const peak = (/** @type {Series} */ it) => Math.max(0, ...it.points.map((point) => point.value ?? 0));
  const greatest = new Set([...all].sort((a, b) => peak(b) - peak(a)).slice(0, MOST_SERIES));
  const series = all.filter((it) => greatest.has(it));
  const [width, now] = [widths.half, state.time];
  const spanMs = SPANS_MS.find((it) => it >= now - samples[0].time) ?? SPAN_MS;
  const highest = Math.max(0, ...series.map(peak));
  const tick = step(highest / 4);
  const ticks = Math.max(2, Math.ceil(highest / tick));
  const [right, bottom] = [width - EDGE.right, HEIGHT - EDGE.bottom];
  const x = (/** @type {number} */ time) => +(right - ((now - time) / spanMs) * (right - EDGE.left)).toFixed(1);
  const y = (/** @type {number} */ value) => +(bottom - (value / (tick * ticks)) * (bottom - EDGE.top)).toFixed(1);

  // The legend reads the sample under the pointer, or else the newest.
  const wanted = now - (pointed ?? 0) * spanMs;
  const distances = samples.map((sample) => Math.abs(sample.time - wanted));
  const at = distances.indexOf(Math.min(...distances));
  const grid = Array.from({ length: ticks + 1 }, (_, index) => [
    svg("path", { class: "grid", d: `M${EDGE.left} ${Math.round(y(index * tick)) + 0.5}H${right}` }),
    svg("text", { x: EDGE.left - 8, y: y(index * tick) + 4, "text-anchor": "end" }, index ? text(index * tick) : "0"),
  ]);
  const axis = ["start", "middle", "end"].map((anchor, index) => {
    const back = spanMs * (1 - index / 2);
    return svg(
      "text",
      { x: x(now - back), y: HEIGHT - 5, "text-anchor": anchor },
      back ? `−${span(back / 1000)}` : "now",
    );
  });
  const colour = (/** @type {Series} */ it, /** @type {number} */ index) =>
    it.isBehind ? "series-warn" : `series-${index}`;
  const lines = series.map((it, index) => {
    const steps = it.points.map(({ time, value }, at) =>
      value === null ? "" : `${it.points[at - 1]?.value == null ? "M" : "L"}${x(time)} ${y(value)}`,
    );
    const { time, value } = it.points[at];
    const dot = value !== null && svg("circle", { cx: x(time), cy: y(value), r: 3 });
    return svg("g", { class: `series ${colour(it, index)}` }, svg("path", { d: steps.join("") }), dot);
  });
  const ordered = [false, true].map((isOnTop) =>
    lines.filter((_, index) => Boolean(series[index].isBehind) === isOnTop),
  );
  const rule = pointed !== null && svg("path", { class: "rule", d: `M${x(samples[at].time)} ${EDGE.top}V${bottom}` });
  const legend = series.map((it, index) =>
    h("li", { class: colour(it, index) }, it.name, " ", h("b", {}, text(it.points[at].value))),
  );
  const more = all.length > series.length && h("li", { class: "more" }, `and ${all.length - series.length} lower`);
  const label = `${title}: ${unit}. The arrow keys read earlier values.`;
  const frame = { class: "chart", width, height: HEIGHT, tabindex: 0, role: "img", "aria-label": label };
  return panel(
    id,
    title,
    pointed === null ? unit : `at ${clock(samples[at].time)} UTC`,
    svg("svg", frame, svg("g", {}, grid, axis), svg("g", {}, ordered), rule),
    h("ul", { class: "legend" }, legend, more),
  );
}

/** How far back in a chart a pointer is, from 0 to 1. @param {Element} chart @param {number} clientX */
export function pointedAt(chart, clientX) {
  const { right, width } = chart.getBoundingClientRect();
  return Math.min(1, Math.max(0, (right - EDGE.right - clientX) / (width - EDGE.left - EDGE.right)));
}
