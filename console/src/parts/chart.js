// Draws a chart over time, with a tooltip that follows the pointer or the arrow keys.

import { h, patch, svg } from "../dom.js";
import { clock, clockWithSeconds, compact, day, dayAndClock, number } from "../format.js";

/**
 * @typedef {{ label: string, colour: "allowed" | "refused" | "shadow", values: number[] }} Series
 * @typedef {{ shape: "lines" | "bars", times: number[], stepSeconds: number, series: Series[], format?: (value: number) => string }} ChartData
 * @typedef {{ x: (index: number) => number, y: (value: number) => number, stepWidth: number }} Scale
 */

const HEIGHT = 200;
const MARGIN = { top: 10, right: 4, bottom: 26, left: 40 };
const LABEL_WIDTH = 76;
const MINUTE = 60;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const LABEL_SECONDS = [MINUTE, 2 * MINUTE, 10 * MINUTE, 20 * MINUTE, HOUR, 4 * HOUR, 8 * HOUR, 5 * DAY, 10 * DAY];

/** Returns round whole numbers from zero to just above the highest value. @param {number} highest */
function gridValues(highest) {
  const least = Math.max(1, highest / 4);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  return Array.from({ length: Math.max(2, Math.ceil(highest / step)) + 1 }, (_, index) => index * step);
}

/**
 * Labels the time axis at round local times, as close together as there is room for.
 * @param {ChartData} model @param {Scale} scale
 */
function timeLabels({ times, stepSeconds }, { x, stepWidth }) {
  const every = LABEL_SECONDS.find((seconds) => (seconds / stepSeconds) * stepWidth >= LABEL_WIDTH) ?? 15 * DAY;
  return times.map((at, index) => {
    const localSeconds = at / 1000 - new Date(at).getTimezoneOffset() * MINUTE;
    const fits = (times.length - index) * stepWidth > LABEL_WIDTH / 3;
    return fits && localSeconds % every < stepSeconds &&
      svg("text", { x: x(index), y: HEIGHT - 6, "text-anchor": "middle" }, every >= DAY ? day(at) : clock(at));
  });
}

/**
 * Draws each series as a line. The last step is still filling, so its part is dotted.
 * @param {ChartData} model @param {Scale} scale
 */
function lines({ series }, { x, y }) {
  return series.map(({ colour, values }) => {
    const points = values.map((value, index) => `${x(index)},${y(value)}`);
    const complete = points.slice(0, -1).join(" ");
    return svg("g", { class: colour },
      svg("polygon", { class: "area", points: `${x(0)},${y(0)} ${complete} ${x(values.length - 2)},${y(0)}` }),
      svg("polyline", { class: "line", points: complete }),
      svg("polyline", { class: "line filling", points: points.slice(-2).join(" ") }));
  }).reverse();
}

/** @param {Series[]} series @param {number} index */
const sumAt = (series, index) => series.reduce((sum, { values }) => sum + values[index], 0);

/** Draws the series as stacked bars. @param {ChartData} model @param {Scale} scale */
function bars({ series }, { x, y, stepWidth }) {
  const width = stepWidth * 0.66;
  return series.map(({ colour, values }, layer) =>
    svg("g", { class: colour }, values.map((value, index) => {
      const base = y(sumAt(series.slice(0, layer), index));
      const height = Math.max(1.5, y(0) - y(value));
      const classes = index === values.length - 1 ? "column filling" : "column";
      return value > 0 && svg("rect", { class: classes, x: x(index) - width / 2, y: base - height, width, height, rx: 1.5 });
    })));
}

/** @param {Series} series */
const legendEntry = ({ label, colour }) => h("span", { class: `legend ${colour}` }, label);

class TimeChart extends HTMLElement {
  /** @type {ChartData | undefined} */
  #model;
  /** This is the step that the tooltip shows. @type {number | null} */
  #selected = null;
  #resizes = new ResizeObserver(() => this.#draw());

  constructor() {
    super();
    this.onpointermove = this.onpointerdown = (/** @type {PointerEvent} */ event) =>
      this.#select(Math.floor((event.clientX - this.getBoundingClientRect().left - MARGIN.left) / this.#stepWidth));
    this.onpointerleave = (/** @type {PointerEvent} */ event) => event.pointerType === "touch" || this.#select(null);
    this.onblur = () => this.#select(null);
    this.onkeydown = (/** @type {KeyboardEvent} */ event) => {
      const from = this.#selected ?? this.#steps;
      const to = { ArrowLeft: from - 1, ArrowRight: from + 1, Home: 0, End: this.#steps, Escape: null }[event.key];
      if (to === undefined) return;
      event.preventDefault();
      this.#select(to);
    };
  }

  connectedCallback() {
    this.#resizes.observe(this);
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
  }

  /** @param {ChartData} model */
  set model(model) {
    this.#model = model;
    this.#select(this.#selected);
  }

  get #steps() {
    return this.#model?.times.length ?? 0;
  }

  get #stepWidth() {
    return (this.clientWidth - MARGIN.left - MARGIN.right) / this.#steps;
  }

  /** Shows the tooltip for a step, or hides it. @param {number | null} index */
  #select(index) {
    this.#selected = index === null ? null : Math.max(0, Math.min(this.#steps - 1, index));
    this.#draw();
  }

  #draw() {
    const model = this.#model;
    const stepWidth = this.#stepWidth;
    const selected = this.#selected;
    if (!model || !this.#steps || stepWidth <= 0) return;
    const { shape, series, times } = model;
    const heights = shape === "bars" ? times.map((_, index) => sumAt(series, index)) : series.flatMap(({ values }) => values);
    const highest = Math.max(...heights);
    const grid = gridValues(highest);
    const floor = HEIGHT - MARGIN.bottom;
    /** @type {Scale} */
    const scale = {
      stepWidth,
      x: (index) => MARGIN.left + (index + 0.5) * stepWidth,
      y: (value) => floor - ((floor - MARGIN.top) * value) / grid[grid.length - 1],
    };
    const { x, y } = scale;

    patch(this, [
      svg("svg", { height: HEIGHT, "aria-hidden": "true" },
        svg("g", {}, grid.map((value) => [
          svg("line", { class: "grid", x1: MARGIN.left, x2: "100%", y1: y(value), y2: y(value) }),
          svg("text", { x: MARGIN.left - 10, y: y(value) + 4, "text-anchor": "end" }, compact(value)),
        ])),
        svg("g", {}, timeLabels(model, scale)),
        svg("g", {}, highest > 0 && (shape === "bars" ? bars : lines)(model, scale)),
        selected !== null && svg("g", {},
          svg("line", { class: "cursor", x1: x(selected), x2: x(selected), y1: MARGIN.top, y2: floor }),
          shape === "lines" && series.map(({ colour, values }) =>
            svg("circle", { class: colour, cx: x(selected), cy: y(values[selected]), r: 4 })))),
      highest === 0 && h("p", { class: "nothing" }, "None in this window"),
      h("div", { role: "status" }, selected !== null && tooltip(model, selected)),
    ]);
    if (selected !== null) this.#positionTooltip(x(selected));
  }

  /** Puts the tooltip beside the cursor, on the side with more room. @param {number} cursor */
  #positionTooltip(cursor) {
    const box = /** @type {HTMLElement} */ (this.querySelector(".read-out"));
    const left = cursor > this.clientWidth / 2 ? cursor - box.offsetWidth - 12 : cursor + 12;
    box.style.left = `${Math.max(0, Math.min(this.clientWidth - box.offsetWidth, left))}px`;
  }
}

/** Draws the tooltip, with one step's time and values. @param {ChartData} model @param {number} index */
function tooltip({ times, stepSeconds, series, format = number }, index) {
  const time = stepSeconds < MINUTE ? clockWithSeconds : stepSeconds === MINUTE ? clock : dayAndClock;
  const end = index === times.length - 1 ? "now" : time(times[index + 1]);
  return h("div", { class: "read-out" },
    h("div", { class: "muted" }, stepSeconds === DAY ? day(times[index]) : `${time(times[index])} – ${end}`),
    series.map((one) => h("div", {}, legendEntry(one), h("strong", {}, format(one.values[index])))));
}

customElements.define("time-chart", TimeChart);

/** @param {string} title @param {ChartData} model */
export const chart = (title, model) =>
  h("time-chart", { model, tabindex: 0, role: "group", "aria-label": `${title} chart. The arrow keys read out its values.` });

/** @param {Series[]} series */
export const legend = (series) => series.map(legendEntry);
