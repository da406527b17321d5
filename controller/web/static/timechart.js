// A chart over the time of day: stepped lines, shaded stretches, lanes of bars, and the axis.

import { html, svg } from "./dom.js";

const TOP_PX = 16;
const LANE_PX = 20;
const AXIS_PX = 20;
const MOST_TICKS = 5;
const [MINUTE_S, HOUR_S, DAY_S] = [60, 3600, 86_400];
const TICK_STEPS_S = [
  1, 2, 5, 15, 30, ...[1, 2, 5, 15, 30].map((n) => n * MINUTE_S),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR_S), ...[1, 2, 4, 7, 30, 90].map((n) => n * DAY_S),
];
// A label nearer than this to an end of the axis would be cut off.
const MARGIN = 0.08;

const dateOf = (unixS) => new Date(unixS * 1000);
const dayOf = (unixS) => dateOf(unixS).toLocaleDateString([], { month: "short", day: "numeric" });
const timeOf = (unixS, timeStyle) => dateOf(unixS).toLocaleTimeString([], { hourCycle: "h23", timeStyle });

export const dayAndTime = (unixS) => `${dayOf(unixS)}, ${timeOf(unixS, "medium")}`;

// What the local clock read, as seconds since its own 1970.
export const localSeconds = (unixS) => unixS - MINUTE_S * dateOf(unixS).getTimezoneOffset();

function ticks([since, until]) {
  const stepS = TICK_STEPS_S.find((step) => (until - since) / step <= MOST_TICKS) ?? TICK_STEPS_S.at(-1);
  const first = since + stepS - (localSeconds(since) % stepS);
  const label = (at) => (stepS >= DAY_S || (stepS >= HOUR_S && Math.round(localSeconds(at)) % DAY_S === 0)
    ? dayOf(at + HOUR_S)
    : timeOf(at, stepS < MINUTE_S ? "medium" : "short"));
  return Array.from({ length: MOST_TICKS + 1 }, (_, i) => Math.round(first + i * stepS))
    .filter((at) => Math.min(at - since, until - at) > MARGIN * (until - since))
    .map((at) => [at, label(at)]);
}

// A round number a little above the highest value, for the top of a chart.
export function roundTop(values) {
  const highest = 1.1 * Math.max(0, ...values);
  const unit = 10 ** Math.floor(Math.log10(highest)) / 5;
  return highest && unit * Math.ceil(highest / unit);
}

// A line breaks where its value is unknown, and never bridges that.
function outline(steps, x, y) {
  return steps.map(([since, until, value], i) => {
    const joins = steps[i - 1]?.[1] === since && steps[i - 1][2] !== null;
    return value === null ? "" : `${joins ? "L" : "M"}${x(since)},${y(value)}H${x(until)}`;
  }).join("");
}

// Each of `lines` has a `style`, a `label` and `steps`, which are [since, until, value or null].
// `bands` are [since, until, text, style]. Each of `lanes` is a name and its [since, until] pairs.
export function timeChart({ window, lines, top, format, title, heightPx = 110, bands = [], lanes = [], at }) {
  const [since, until] = window;
  const part = (time) => 100 * Math.min(1, Math.max(0, (time - since) / (until - since)));
  const x = (time) => `${part(time)}%`;
  const bar = (from, to) => ({ x: x(from), width: `${Math.max(0.2, part(to) - part(from))}%` });
  const y = (value) => TOP_PX + heightPx * (1 - value / top);
  const bottom = TOP_PX + heightPx + lanes.length * LANE_PX;
  const laneY = (index) => TOP_PX + heightPx + index * LANE_PX + 3;
  const label = `${title}, from ${dayAndTime(since)} to ${dayAndTime(until)}`;
  const frame = { class: "timechart", height: bottom + AXIS_PX, role: "img", "aria-label": label };
  return html("figure", null,
    svg("svg", { ...frame, "data-since": since, "data-until": until },
      svg("rect", { class: "plot", y: TOP_PX, width: "100%", height: heightPx }),
      bands.filter(([from, to]) => to > since && from < until).map(([from, to, text, style]) =>
        svg("rect", { class: `band ${style}`, ...bar(from, to), y: TOP_PX, height: heightPx },
          svg("title", null, `${text}, from ${dayAndTime(from)} to ${dayAndTime(to)}`))),
      ticks(window).map(([time, text]) => svg("g", { class: "tick" },
        svg("line", { x1: x(time), x2: x(time), y1: TOP_PX, y2: bottom + 4 }),
        svg("text", { x: x(time), y: bottom + 16 }, text))),
      [top, top / 2].map((value) => svg("g", { class: "level" },
        svg("line", { x2: "100%", y1: y(value), y2: y(value) }),
        svg("text", { x: 3, y: y(value) - 4 }, format(value)))),
      svg("svg", { viewBox: `0 0 100 ${bottom}`, height: bottom, preserveAspectRatio: "none" },
        lines.map(({ steps, style }) => svg("path", { class: style, d: outline(steps, part, y) }))),
      lanes.map(([name, stretches], index) => svg("g", { class: "user" },
        stretches.map(([from, to]) => svg("rect", { ...bar(from, to), y: laneY(index), height: LANE_PX - 3 })),
        svg("text", { x: 3, y: laneY(index) + 13 }, name))),
      at >= since && at <= until && svg("line", { class: "cursor", x1: x(at), x2: x(at), y1: TOP_PX - 4, y2: bottom })),
    html("figcaption", null, html("ul", { class: "legend" },
      lines.filter((line) => line.label).map(({ label: text, style }) => html("li", { class: style }, text)),
      [...new Map(bands.map(([, , text, style]) => [text, style]))].map(([text, style]) =>
        html("li", { class: `band ${style}` }, text)))));
}

// The time under the pointer, for a click on a chart.
export function timeClicked(event) {
  const chart = event.target.closest(".timechart");
  if (!chart) return undefined;
  const box = chart.getBoundingClientRect();
  const [since, until] = [Number(chart.dataset.since), Number(chart.dataset.until)];
  return Math.floor(since + ((until - since) * (event.clientX - box.left)) / box.width);
}
