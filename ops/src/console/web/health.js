// What the pulses of a node's shards say is wrong with it. Pure.

/** @import { Vertex } from "./api.js" */
/** @typedef {{ label: string, sentence: string, isBroken: boolean }} Ailment */

/** In the order of `status --watch`. @param {Vertex} node @returns {Ailment | null} */
export function ailment({ kind, shards, is_failing }) {
  const inState = (/** @type {string} */ state) => shards.filter((it) => it.state === state).map((it) => it.shard);
  const [down, starting] = [inState("down"), inState("starting")];
  const which = (/** @type {number[]} */ numbers) => {
    if (numbers.length === shards.length) return "It is";
    return numbers.length === 1 ? `Shard ${numbers[0]} is` : `Shards ${numbers.join(", ")} are`;
  };
  if (down.length) {
    const label = down.length === shards.length ? "down" : `${down.length}/${shards.length} down`;
    return { label, sentence: `${which(down)} down: check the process and its log.`, isBroken: true };
  }
  if (is_failing && kind === "sink") {
    return { label: "failing", sentence: "Its destination is failing: its log says how.", isBroken: true };
  }
  if (starting.length) return { label: "starting", sentence: `${which(starting)} starting.`, isBroken: false };
  return is_failing
    ? { label: "failing", sentence: "Its uploads are failing: its log says how.", isBroken: true }
    : null;
}
