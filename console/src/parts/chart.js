// A chart over time, with a read-out that follows the pointer or the arrow keys.

import { h, patch, svg } from "../dom.js";
import { clock, clockWithSeconds, compact, day, dayAndClock, number } from "../format.js";

/**
 * @typedef {{ label: string, colour: "allowed" | "refused" | "shadow", values: number[] }} Series
 * @typedef {{ shape: "lines" | "bars", times: number[], stepSeconds: number, series: Series[] }} Model
 * @typedef {{ x: (place: number) => number, y: (value: number) => number, slot: number }} Scale
 */

const HEIGHT = 200;
const MARGIN = { top: 10, right: 4, bottom: 26, left: 40 };
const LABEL_WIDTH = 76;
const [MINUTE, HOUR, DAY] = [60, 3_600, 86_400];
const LABEL_SECONDS = [MINUTE, 2 * MINUTE, 10 * MINUTE, 20 * MINUTE, HOUR, 4 * HOUR, 8 * HOUR, 5 * DAY, 10 * DAY];

/** Round whole numbers from zero to just above the highest. @param {number} highest */
function gridValues(highest) {
  const least = Math.max(1, highest / 4);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  return Array.from({ length: Math.max(2, Math.ceil(highest / step)) + 1 }, (_, place) => place * step);
}

/** At round local times, as close together as there is room for. @param {Model} model @param {Scale} scale */
function timeLabels({ times, stepSeconds }, { x, slot }) {
  const every = LABEL_SECONDS.find((seconds) => (seconds / stepSeconds) * slot >= LABEL_WIDTH) ?? 15 * DAY;
  return times.map((at, place) => {
    const localSeconds = at / 1000 - new Date(at).getTimezoneOffset() * MINUTE;
    const fits = (times.length - place) * slot > LABEL_WIDTH / 3;
    return fits && localSeconds % every < stepSeconds &&
      svg("text", { x: x(place), y: HEIGHT - 6, "text-anchor": "middle" }, every >= DAY ? day(at) : clock(at));
  });
}

/** The last step is still filling, so its stretch is dotted. @param {Model} model @param {Scale} scale */
function lines({ series }, { x, y }) {
  return series.map(({ colour, values }) => {
    const points = values.map((value, place) => `${x(place)},${y(value)}`);
    const complete = points.slice(0, -1).join(" ");
    return svg("g", { class: colour },
      svg("polygon", { class: "area", points: `${x(0)},${y(0)} ${complete} ${x(values.length - 2)},${y(0)}` }),
      svg("polyline", { class: "line", points: complete }),
      svg("polyline", { class: "line filling", points: points.slice(-2).join(" ") }));
  }).reverse();
}

/** @param {Series[]} series @param {number} place */
const sumAt = (series, place) => series.reduce((sum, { values }) => sum + values[place], 0);

/** @param {Model} model @param {Scale} scale */
function bars({ series }, { x, y, slot }) {
  const width = slot * 0.66;
  return series.map(({ colour, values }, layer) =>
    svg("g", { class: colour }, values.map((value, place) => {
      const base = y(sumAt(series.slice(0, layer), place));
      const height = Math.max(1.5, y(0) - y(value));
      const look = place === values.length - 1 ? "column filling" : "column";
      return value > 0 && svg("rect", { class: look, x: x(place) - width / 2, y: base - height, width, height, rx: 1.5 });
    })));
}

/** @param {Series} series */
const legendEntry = ({ label, colour }) => h("span", { class: `legend ${colour}` }, label);

class TimeChart extends HTMLElement {
  /** @type {Model | undefined} */
  #model;
  /** The step that is read out. @type {number | null} */
  #place = null;
  #resizes = new ResizeObserver(() => this.#draw());

  constructor() {
    super();
    this.onpointermove = this.onpointerdown = (/** @type {PointerEvent} */ event) =>
      this.#point(Math.floor((event.clientX - this.getBoundingClientRect().left - MARGIN.left) / this.#slot));
    this.onpointerleave = (/** @type {PointerEvent} */ event) => event.pointerType === "touch" || this.#point(null);
    this.onblur = () => this.#point(null);
    this.onkeydown = (/** @type {KeyboardEvent} */ event) => {
      const from = this.#place ?? this.#steps;
      const to = { ArrowLeft: from - 1, ArrowRight: from + 1, Home: 0, End: this.#steps, Escape: null }[event.key];
      if (to === undefined) return;
      event.preventDefault();
      this.#point(to);
    };
  }

  connectedCallback() {
    this.#resizes.observe(this);
  }

  disconnectedCallback() {
    this.#resizes.disconnect();
  }

  /** @param {Model} model */
  set model(model) {
    this.#model = model;
    this.#point(this.#place);
  }

  get #steps() {
    return this.#model?.times.length ?? 0;
  }

  get #slot() {
    return (this.clientWidth - MARGIN.left - MARGIN.right) / this.#steps;
  }

  /** @param {number | null} place */
  #point(place) {
    this.#place = place === null ? null : Math.max(0, Math.min(this.#steps - 1, place));
    this.#draw();
  }

  #draw() {
    const [model, slot, pointed] = [this.#model, this.#slot, this.#place];
    if (!model || !this.#steps || slot <= 0) return;
    const { shape, series, times } = model;
    const heights = shape === "bars" ? times.map((_, place) => sumAt(series, place)) : series.flatMap(({ values }) => values);
    const highest = Math.max(...heights);
    const grid = gridValues(highest);
    const floor = HEIGHT - MARGIN.bottom;
    /** @type {Scale} */
    const scale = {
      slot,
      x: (place) => MARGIN.left + (place + 0.5) * slot,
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
        pointed !== null && svg("g", {},
          svg("line", { class: "cursor", x1: x(pointed), x2: x(pointed), y1: MARGIN.top, y2: floor }),
          shape === "lines" && series.map(({ colour, values }) =>
            svg("circle", { class: colour, cx: x(pointed), cy: y(values[pointed]), r: 4 })))),
      highest === 0 && h("p", { class: "nothing" }, "None in this window"),
      h("div", { role: "status" }, pointed !== null && readOut(model, pointed)),
    ]);
    if (pointed !== null) this.#placeReadOut(x(pointed));
  }

  /** Beside the cursor, on the side with more room. @param {number} cursor */
  #placeReadOut(cursor) {
    const box = /** @type {HTMLElement} */ (this.querySelector(".read-out"));
    const left = cursor > this.clientWidth / 2 ? cursor - box.offsetWidth - 12 : cursor + 12;
    box.style.left = `${Math.max(0, Math.min(this.clientWidth - box.offsetWidth, left))}px`;
  }
}

/** @param {Model} model @param {number} place */
function readOut({ times, stepSeconds, series }, place) {
  const format = stepSeconds < MINUTE ? clockWithSeconds : stepSeconds === MINUTE ? clock : dayAndClock;
  const end = place === times.length - 1 ? "now" : format(times[place + 1]);
  return h("div", { class: "read-out" },
    h("div", { class: "muted" }, `${format(times[place])} – ${end}`),
    series.map((one) => h("div", {}, legendEntry(one), h("strong", {}, number(one.values[place])))));
}

customElements.define("time-chart", TimeChart);

/** @param {string} title @param {Model} model */
export const chart = (title, model) =>
  h("time-chart", { model, tabindex: 0, role: "group", "aria-label": `${title} chart. The arrow keys read out its values.` });

/** @param {Series[]} series */
export const legend = (series) => series.map(legendEntry);
