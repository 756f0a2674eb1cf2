// Puts a graph on a grid. Pure.
//
// Boxes stand in the even ranks. An edge has a cell of its own in every rank that it crosses, and its label goes in the
// last, so no line runs under a box and no two labels meet.

/** @typedef {{ rank: number, lane: number, before: Cell[] }} Cell */

/**
 * @template {{ from: string, to: string }} Edge
 * @param {string[]} names Each comes after those that it reads.
 * @param {Edge[]} edges
 */
export function layout(names, edges) {
  const boxes = new Map(names.map((name) => [name, /** @type {Cell} */ ({ rank: 0, lane: 0, before: [] })]));
  const box = (/** @type {string} */ name) => /** @type {Cell} */ (boxes.get(name));
  for (const name of names) {
    box(name).rank = Math.max(0, ...edges.filter((edge) => edge.to === name).map((edge) => box(edge.from).rank + 2));
  }
  // A source stands just before its first reader.
  for (const name of names.filter((name) => box(name).rank === 0)) {
    const readers = edges.filter((edge) => edge.from === name).map((edge) => box(edge.to).rank);
    if (readers.length) box(name).rank = Math.min(...readers) - 2;
  }
  const cells = [...boxes.values()];
  const routes = edges.map((edge) => {
    const [route, end] = [[box(edge.from)], box(edge.to)];
    for (let rank = route[0].rank + 1; rank < end.rank; rank++) route.push({ rank, lane: 0, before: route.slice(-1) });
    cells.push(...route.slice(1));
    end.before.push(...route.slice(-1));
    return { edge, cells: [...route, end] };
  });
  // Each cell stays in the lane of the first that feeds it, if it can, so that chains are straight.
  const ranks = 1 + Math.max(0, ...cells.map((cell) => cell.rank));
  const wish = (/** @type {Cell} */ cell) => Math.min(cells.length, ...cell.before.map((it) => it.lane));
  for (let rank = 0; rank < ranks; rank++) {
    let free = 0;
    for (const cell of cells.filter((it) => it.rank === rank).sort((a, b) => wish(a) - wish(b))) {
      cell.lane = cell.before.length ? Math.max(free, wish(cell)) : free;
      free = cell.lane + 1;
    }
  }
  return { box, routes, ranks, lanes: 1 + Math.max(0, ...cells.map((cell) => cell.lane)) };
}
