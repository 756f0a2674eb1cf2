// Figures for people to read.

export const UNKNOWN = "–";
export const KINDS = { sql: "SQL", rust: "Rust", python: "Python", command: "Command", sink: "Sink" };

const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** 12.3k. @param {number | null} value */
export function short(value) {
  if (value === null) return UNKNOWN;
  return SHORT.format(value < 10 ? Math.round(value * 10) / 10 : Math.round(value)).replace("K", "k");
}

/** 12,345. @param {number | null} value */
export const whole = (value) => value?.toLocaleString("en") ?? UNKNOWN;

/** @param {number | null} value */
export const rate = (value) => (value === null ? UNKNOWN : `${short(value)}/s`);

/** @param {number} number @param {string} noun */
export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number | null} seconds */
export function span(seconds) {
  if (seconds === null) return UNKNOWN;
  if (seconds > 0 && seconds < 0.9995) return `${Math.max(1, Math.round(seconds * 1000))} ms`;
  if (seconds < 120) return `${short(seconds)} s`;
  if (seconds < 7200) return `${short(seconds / 60)} min`;
  return seconds < 172800 ? `${short(seconds / 3600)} h` : `${short(seconds / 86400)} d`;
}

/** @param {number | null} seconds */
export const ago = (seconds) => (seconds === null ? "none yet" : `${span(Math.round(seconds))} ago`);

/** An event time, which comes as RFC 3339 in UTC. @param {string | null} time */
export const moment = (time) => (time ? `${time.slice(0, 10)} ${time.slice(11, 19)}` : UNKNOWN);

/** The time of day in UTC. @param {number} milliseconds */
export const clock = (milliseconds) => new Date(milliseconds).toISOString().slice(11, 19);

/** Cut in the middle, as names often differ only at the end. @param {string} text @param {number} most */
export const clip = (text, most) =>
  text.length > most ? `${text.slice(0, most >> 1)}…${text.slice(-((most - 1) >> 1))}` : text;
