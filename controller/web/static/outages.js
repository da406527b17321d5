// Who was moved off links that are out of use.

import { html, note } from "./dom.js";
import { count, whole } from "./format.js";
import { chip } from "./jobs.js";
import { name, toJob } from "./selection.js";

function nobody(live, links) {
  if (live.policy === "ecmp") return "Under ECMP the switches hash, so whose flows were here is not known.";
  if (links.some((link) => link.since === null)) {
    return "It was out of use before this controller started, so whose flows were here is not known.";
  }
  return live.pending ? "Nobody so far." : "Nobody: no job was routed here.";
}

export function movedOff(fabric, live, links, { jobs, job_count: jobCount }) {
  const row = ([job, flows]) => html("li", null,
    html("span", null, fabric.hostsOf.has(job) ? [chip(job), toJob(job)] : [name(job), " (ended)"]),
    html("span", null, count(flows, "flow")));
  return [
    html("h3", null, live.shadow ? "Moved off, in the plan" : "Moved off"),
    jobCount ? html("ul", { class: "rows moved" }, jobs.map(row)) : note(nobody(live, links)),
    jobCount > jobs.length && note(`And ${whole(jobCount - jobs.length)} more jobs.`),
  ];
}
