// Whose flows were taken off links that are out of use.

import { html, note } from "./dom.js";
import { count } from "./format.js";
import { chip } from "./jobs.js";
import { toJob } from "./selection.js";
import { wayOf } from "./ways.js";

function nobody(live, links) {
  if (links.some((link) => link.since === null)) {
    return "It was out of use before this controller started, so whose flows were here is not known.";
  }
  return live.pending ? "Nobody so far." : "Nobody: no job had a route there.";
}

export function takenOff(fabric, live, links, { jobs, job_count: jobCount }, what = "") {
  if (wayOf(live).takenOff) return note(wayOf(live).takenOff);
  const row = ([job, moved, dropped]) => html("li", null,
    html("span", null, fabric.hostsOf.has(job) ? [chip(job), toJob(job)] : [toJob(job), " (ended)"]),
    html("span", null, [moved > 0 && `${count(moved, "flow")} moved`, dropped > 0 && `${count(dropped, "flow")} left with no route`]
      .filter(Boolean).join(", ")));
  return [
    html("h3", null, `Taken off${what}${live.paths === "shadow" ? ", in the plan" : ""}`),
    jobCount ? html("ul", { class: "rows moved" }, jobs.map(row)) : note(nobody(live, links)),
    jobCount > jobs.length && note(`And ${count(jobCount - jobs.length, "more job")}.`),
  ];
}
