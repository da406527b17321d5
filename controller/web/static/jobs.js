// The table of jobs, each with its iteration time against its ideal.

import { html, note, svg, table } from "./dom.js";
import { seconds, times, whole } from "./format.js";
import { toJob } from "./selection.js";

const BAR_SPAN = 2;
const COLOURS = 6;

export const slowdownOf = (job) =>
  (job.measured_s && job.ideal_s ? job.measured_s / job.ideal_s : null);

export const toneOf = (slowdown) => (slowdown > 1.25 ? "bad" : slowdown > 1.1 ? "warn" : "good");

let colours = new Map();

// A job keeps its colour while it runs, and a new one takes the least used.
export function assignColours(jobs) {
  colours = new Map(jobs.filter((job) => colours.has(job.name)).map((job) =>
    [job.name, colours.get(job.name)]));
  const uses = Array(COLOURS).fill(0);
  for (const colour of colours.values()) uses[colour] += 1;
  for (const job of jobs.filter((each) => !colours.has(each.name))) {
    const colour = uses.indexOf(Math.min(...uses));
    colours.set(job.name, colour);
    uses[colour] += 1;
  }
}

export const colourOf = (job) => `job-${colours.get(job) ?? 0}`;
export const chip = (job) => html("span", { class: `chip ${colourOf(job)}` });

// The mark halfway along is the ideal.
function bar(slowdown) {
  const width = `${100 * Math.min(1, slowdown / BAR_SPAN)}%`;
  return svg("svg", { class: `bar ${toneOf(slowdown)}`, "aria-hidden": true },
    svg("rect", { class: "track", y: 3, width: "100%", height: 6, rx: 3 }),
    svg("rect", { y: 3, width, height: 6, rx: 3 }),
    svg("line", { x1: "50%", x2: "50%", y2: 12 }));
}

function row(job) {
  const slowdown = slowdownOf(job);
  const tag = (text) => html("span", { class: "tag" }, text);
  const unmeasured = tag(job.ideal_s ? "not measured" : job.note && job.installed ? "hashed" : "not routed");
  return [
    [chip(job.name), toJob(job.name), job.paced && tag("paced")],
    seconds(job.measured_s),
    seconds(job.ideal_s),
    job.stalled_s
      ? html("span", { class: "tag down" }, "stalled")
      : slowdown ? [bar(slowdown), times(slowdown)] : unmeasured,
  ];
}

// In steps, lest rows change places with every small change of pace.
const rank = (job) => (job.stalled_s ? -1 : ["bad", "warn", "good"].indexOf(toneOf(slowdownOf(job))));

export function jobTable(live) {
  const jobs = [...live.jobs].sort((a, b) =>
    rank(a) - rank(b) || a.name.localeCompare(b.name, "en", { numeric: true }));
  return [
    html("h2", null, "Jobs"),
    jobs.length
      ? html("div", { class: "scroll" }, table(["Job", "Iteration", "Ideal", "Slowdown"], jobs.map(row)))
      : note("None yet. Start one with ", html("code", null, "hocket run"), "."),
    live.job_count > jobs.length &&
      note(`The slowest ${whole(jobs.length)} of ${whole(live.job_count)}.`),
  ];
}
