// The keyboard and the pointer. Views are rebuilt all the time, so one listener of each kind serves them all.

import { pointedAt } from "./chart.js";

/** @type {Record<string, number>} */
const ARROWS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };
/** The share of a chart that an arrow key moves by. */
const NOTCH = 1 / 60;

/**
 * @param {HTMLElement} main
 * @param {{ point: (move: (pointed: number | null) => number | null) => void, pause: (stream: string) => void }} actions
 */
export function listen(main, { point, pause }) {
  /** @param {Event} event @param {string} selector */
  const within = ({ target }, selector) => (target instanceof Element ? target.closest(selector) : null);
  main.addEventListener("click", (event) => {
    const stream = within(event, "[data-pause]")?.getAttribute("data-pause");
    if (stream) pause(stream);
  });
  main.addEventListener("pointermove", (event) => {
    const chart = within(event, ".chart");
    if (chart) point(() => pointedAt(chart, event.clientX));
  });
  for (const leaving of ["pointerout", "focusout"]) {
    main.addEventListener(leaving, (event) => within(event, ".chart") && point(() => null));
  }
  document.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Escape") location.hash = "#/";
    const [by, box] = [ARROWS[event.key], within(event, ".box")];
    if (by && box) {
      const boxes = [...main.querySelectorAll(".box")];
      /** @type {SVGElement | undefined} */ (boxes[boxes.indexOf(box) + by])?.focus();
      event.preventDefault();
    } else if (/Left|Right/.test(event.key) && by && within(event, ".chart")) {
      point((pointed) => Math.min(1, Math.max(0, (pointed ?? 0) - by * NOTCH)));
      event.preventDefault();
    }
  });
}
