// The table of jobs, each with its iteration time against its ideal.

import { html, note, svg, table } from "./dom.js";
import { seconds, times, whole } from "./format.js";
import { toJob } from "./selection.js";

const BAR_SPAN = 2;
const COLOURS = 6;
const NAMED = 12;
const OVERTAKING = 0.03;

export const slowdownOf = (job) =>
  (job.measured_s && job.ideal_s ? job.measured_s / job.ideal_s : null);

export const toneOf = (slowdown) => (slowdown > 1.25 ? "bad" : slowdown > 1.1 ? "warn" : "good");

let colours = new Map();

// A job keeps its colour while it runs, and a new one takes the least used.
export function assignColours(names) {
  colours = new Map(names.filter((job) => colours.has(job)).map((job) => [job, colours.get(job)]));
  const uses = Array(COLOURS).fill(0);
  for (const colour of colours.values()) uses[colour] += 1;
  for (const job of names.filter((each) => !colours.has(each))) {
    const colour = uses.indexOf(Math.min(...uses));
    colours.set(job, colour);
    uses[colour] += 1;
  }
}

export const colourOf = (job) => `job-${colours.get(job) ?? 0}`;
export const chip = (job) => html("span", { class: `chip ${colourOf(job)}` });

export const jobList = (jobs, total = jobs.length) => [
  jobs.slice(0, NAMED).map((job) => [html("span", { class: "job" }, chip(job), toJob(job)), " "]),
  total > NAMED && `and ${whole(total - NAMED)} more`,
];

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
  const unmeasured = tag(job.ideal_s ? "not measured" : job.profile === "none" ? "no profile" : "not modelled");
  return [
    [chip(job.name), toJob(job.name), job.paced && tag("paced")],
    seconds(job.measured_s),
    seconds(job.ideal_s),
    job.stalled_s
      ? html("span", { class: "tag down" }, "stalled")
      : slowdown ? [bar(slowdown), times(slowdown)] : unmeasured,
  ];
}

let places = new Map();

// The slowest come first. A job must be clearly slower to overtake, lest rows swap with every reading.
function inOrder(jobs) {
  const concern = (job) => (job.stalled_s ? Infinity : slowdownOf(job) ?? 0);
  const place = (job) => places.get(job.name) ?? places.size;
  const ordered = [];
  for (const job of jobs.toSorted((a, b) => place(a) - place(b))) {
    const overtaken = ordered.findIndex((other) => concern(job) > concern(other) + OVERTAKING);
    ordered.splice(overtaken < 0 ? ordered.length : overtaken, 0, job);
  }
  places = new Map(ordered.map((job, index) => [job.name, index]));
  return ordered;
}

export function jobTable(live) {
  const jobs = inOrder(live.jobs);
  return [
    html("h2", null, "Jobs", jobs.length > 0 && html("small", null, " ", whole(live.job_count))),
    jobs.length
      ? html("div", { class: "scroll" }, table(["Job", "Iteration", "Ideal", "Slowdown"], jobs.map(row)))
      : note("None yet. A job that is started with ", html("code", null, "hocket run"), " connects to ",
        html("code", null, live.listening.api), "."),
    live.job_count > jobs.length &&
      note(`The slowest ${whole(jobs.length)} of ${whole(live.job_count)}.`),
  ];
}
