// The newest records of one stream, kept up to date.

import { newest } from "./api.js";

/** @import { Entry } from "./api.js" */

const MOST_RECORDS = 100;

export class Tail {
  /** Newest first; null until the first answer. @type {Entry[] | null} */
  records = null;
  /** More were written than were fetched. */
  isSample = false;
  isPaused = false;
  fault = "";
  #cursor = "";
  #isAsking = false;

  /** @param {string} stream */
  constructor(stream) {
    this.stream = stream;
  }

  async refresh() {
    if (this.isPaused || this.#isAsking) return;
    this.#isAsking = true;
    try {
      const { records, cursor, is_sample } = await newest(this.stream, this.#cursor);
      if (this.isPaused) return;
      // Older records stay only while they join on to the new ones.
      const fresh = new Set(records.map(place));
      const kept = is_sample ? [] : (this.records ?? []).filter((record) => !fresh.has(place(record)));
      this.records = [...records, ...kept].slice(0, MOST_RECORDS);
      this.isSample = is_sample && this.#cursor !== "";
      this.#cursor = cursor;
      this.fault = "";
    } catch (error) {
      this.fault = error instanceof Error ? error.message : String(error);
    } finally {
      this.#isAsking = false;
    }
  }
}

/** @param {Entry} record */
export const place = (record) => `${record.partition}:${record.offset}`;
