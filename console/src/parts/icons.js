// Draws the console's icons, each of which is one path on a grid of 16 by 16.

import { svg } from "../dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5";

const PATHS = {
  activity: "M1.5 8.5h2.75L6.25 3l3.5 10l2-4.5h2.75",
  people: "M6 2.5a2.5 2.5 0 1 0 0 5a2.5 2.5 0 0 0 0-5M1.5 13.5c.3-4.6 8.7-4.6 9 0M10.75 2.7a2.5 2.5 0 0 1 0 4.6M12.3 10.3c1.3.6 2.1 1.6 2.2 3.2",
  sliders: "M2 4.5h6.5m3.5 0h2M2 11.5h2m3.5 0H14M10.25 2.75a1.75 1.75 0 1 0 0 3.5a1.75 1.75 0 0 0 0-3.5M5.75 9.75a1.75 1.75 0 1 0 0 3.5a1.75 1.75 0 0 0 0-3.5",
  document: "M9.5 1.75H4.25a1 1 0 0 0-1 1v10.5a1 1 0 0 0 1 1h7.5a1 1 0 0 0 1-1V5zM6 8h4m-4 3h4",
  clock: `${RING}M8 4.75V8l2.25 1.5`,
  search: "M7 2.25a4.75 4.75 0 1 0 0 9.5a4.75 4.75 0 0 0 0-9.5m3.5 8.25L14 14",
  check: `${RING}M5.5 8.25L7.25 10l3.25-3.75`,
  stop: `${RING}M3.6 3.6l8.8 8.8`,
  info: `${RING}M8 7.5V11m0-5.9v.1`,
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3m0 1.9v.1",
  heart: "M8 13.5C3.5 10.5 1.75 8.3 1.75 5.9A3.1 3.1 0 0 1 8 5a3.1 3.1 0 0 1 6.25.9c0 2.4-1.75 4.6-6.25 7.6",
  plus: "M8 3.5v9M3.5 8h9",
  arrow: "M3 8h10M9.5 4.5L13 8l-3.5 3.5",
  leave: "M6.5 2.5h-3a1 1 0 0 0-1 1v9a1 1 0 0 0 1 1h3M6.5 8H14m-3-3l3 3l-3 3",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export const icon = (name) =>
  svg("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
