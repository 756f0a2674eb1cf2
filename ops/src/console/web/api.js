// What the server says, and how to ask it. Its side is ../state.rs, ../hold.rs and ../newest.rs.

/**
 * @typedef {{ pipeline: string, time: number, bottleneck: { node: string, shard: number } | null, warnings: string[],
 *   streams: Stream[], nodes: Vertex[] }} State
 * @typedef {{ name: string, kind: "source" | "table" | "results" | "rejects", writer: string | null, partitions: number,
 *   columns: { name: string, type: string, is_time: boolean }[], written: number | null,
 *   lateness_seconds?: number | null, idle_seconds?: number }} Stream
 * @typedef {{ name: string, kind: "sql" | "rust" | "python" | "command" | "sink", text: string,
 *   state: "none" | "local" | "remote", semantics: { state: string, output: string }, checkpoint_seconds: number,
 *   upload_seconds: number, allowance_seconds: number, shard_count: number, shards: Shard[], inputs: Input[],
 *   hold: Hold | null, is_failing: boolean }} Vertex
 * @typedef {{ stream: string, read: number, lag_records: number, lag_seconds: number }} Input
 * @typedef {{ shard: number, step: number, lag_records: number, lag_seconds: number, watermark: string | null,
 *   rejects: Record<string, number>, differing_steps: number, checkpoint_age_seconds: number | null,
 *   upload_age_seconds: number | null, state: "running" | "starting" | "down" }} Shard
 * @typedef {{ cause: "unread" | "empty" | "slowest" | "idle" | "writer", path: Lane[], lanes: Lane[],
 *   lane_count: number }} Hold
 * @typedef {{ node: string, shard: number, stream: string | null, partition: number, watermark: string | null,
 *   is_idle: boolean, lag_records: number }} Lane
 * @typedef {{ partition: number, offset: number, appended: number, text: string, bytes: number, is_cut: boolean }} Entry
 * @typedef {{ cursor: string, is_sample: boolean, records: Entry[] }} Newest
 */

/** Longer than the server waits for its broker, so that its reason comes first. */
const PATIENCE_MS = 8000;

export class Fault extends Error {
  /** @param {number} status 0 if there was no answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** @returns {Promise<State>} */
export const state = () => get("console/state");

/** @param {string} stream @param {string} after @returns {Promise<Newest>} */
export const newest = (stream, after) => get(`console/newest?${new URLSearchParams({ stream, after })}`);

/** @param {string} path */
async function get(path) {
  // The page's own address may hold credentials, which fetch refuses.
  const url = new URL(path, location.origin + location.pathname);
  const answer = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) }).catch(() => {
    throw new Fault(0, "the server does not answer");
  });
  const body = await answer.json().catch(() => null);
  if (answer.ok && body) return body;
  throw new Fault(answer.status, body?.error ?? `the server answered with status ${answer.status}`);
}
