// Writes numbers, times and names as text. Times are in the browser's zone.

const LOCALE = "en-US";
const UNITS = /** @type {const} */ ([["d", 86_400], ["h", 3_600], ["min", 60], ["s", 1]]);

/** @param {Intl.DateTimeFormatOptions} options @returns {(at: string | number) => string} */
function timeFormat(options) {
  const format = new Intl.DateTimeFormat(LOCALE, { hourCycle: "h23", ...options });
  return (at) => format.format(new Date(at));
}

export const clock = timeFormat({ hour: "2-digit", minute: "2-digit" });
export const clockWithSeconds = timeFormat({ timeStyle: "medium" });
export const day = timeFormat({ month: "short", day: "numeric" });
export const dayAndClock = timeFormat({ month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" });
export const fullTime = timeFormat({ dateStyle: "medium", timeStyle: "long" });

export const number = new Intl.NumberFormat(LOCALE).format;
export const compact = new Intl.NumberFormat(LOCALE, { notation: "compact", maximumSignificantDigits: 3 }).format;

/**
 * Returns a function that writes whole units of a meter, as in "1,200" or "$12.50".
 * @param {{ symbol: string, decimals: number }} notation
 */
export function amountFormat({ symbol, decimals }) {
  const { format } = new Intl.NumberFormat(LOCALE, { minimumFractionDigits: symbol ? Math.min(2, decimals) : 0, maximumFractionDigits: decimals });
  const gap = /\p{L}$/u.test(symbol) ? " " : "";
  return (/** @type {number} */ amount) => `${amount < 0 ? "-" : ""}${symbol}${gap}${format(Math.abs(amount))}`;
}

/**
 * Writes a share as a percentage. It never rounds a few to none, or nearly all to all.
 * @param {number} part @param {number} whole
 */
export function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  if (share > 0 && share < 0.1) return "<0.1%";
  if (share > 99.9 && share < 100) return ">99.9%";
  return `${Number(share.toFixed(1))}%`;
}

/** Writes a count with its noun, as in "1 call" or "2,000 calls". @param {number} count @param {string} noun */
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

const list = new Intl.ListFormat(LOCALE);

/** Names some regions, as in "region us" or "regions ap and us". @param {string[]} names */
export const regionsNamed = (names) => `${names.length === 1 ? "region" : "regions"} ${list.format(names)}`;

/**
 * Adds thousands separators to the amounts in a limit's sentence, but not to the values that the limit matches.
 * @param {string} sentence
 */
export const groupDigits = (sentence) => sentence.replace(/(?<=^|^It allows |a quota of | with bursts to )\d+/g, (digits) => number(BigInt(digits)));

/** Writes a duration in its two largest units, as in "3 h 20 min". @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.max(1, Math.ceil(milliseconds / 1000));
  const largest = UNITS.findIndex(([, size]) => seconds >= size);
  const [unit, length] = UNITS[largest];
  const next = UNITS[largest + 1];
  const rest = next && Math.floor((seconds % length) / next[1]);
  return `${Math.floor(seconds / length)}\u00a0${unit}${rest ? ` ${rest}\u00a0${next[0]}` : ""}`;
}

/** The service's clock is this many milliseconds ahead of the browser's. */
let clockAhead = 0;

/** @param {string} now */
export function setServiceTime(now) {
  clockAhead = Date.parse(now) - Date.now();
}

/** Writes how long it is until a time, by the service's clock. @param {string} at */
export const timeLeft = (at) => duration(Date.parse(at) - Date.now() - clockAhead);

/** Shows the times in one of the API's sentences in the browser's zone. @param {string} text */
export const inLocalTime = (text) =>
  text.replace(/\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ/g, (at) => (Number.isNaN(Date.parse(at)) ? at : dayAndClock(at)));

/** @param {string} text */
export const capitalised = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** Spells out the invisible marks with which a name could reorder a sentence or pass for another. @param {string} text */
export function revealHidden(text) {
  return text.replace(/[\p{Bidi_Control}\u200b\u2060\ufeff]/gu, (mark) => {
    return `[U+${mark.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}]`;
  });
}
