// Recent replans, each as its causes and what it changed.

import { html, note } from "./dom.js";
import { clock, seconds, whole } from "./format.js";
import { name, toJob, toLink } from "./selection.js";

function sentences(notes, more, fabric, running) {
  const subject = ({ job, link }) => {
    if (link !== null) return ["Link ", toLink(fabric.links[link]), " "];
    return job !== null && [running.has(job) ? toJob(job) : name(job), " "];
  };
  return [
    notes.map((each) => html("p", null, subject(each), each.text)),
    more > 0 && note(`and ${whole(more)} more`),
  ];
}

export function decisionList(fabric, live) {
  const running = new Set(live.jobs.map((job) => job.name));
  const entry = (decision) => html("li", null,
    html("div", { class: "when" },
      html("time", null, clock(decision.at_unix_s)),
      html("small", null, decision.planning_s < 0.001 ? "at once" : `in ${seconds(decision.planning_s)}`)),
    html("div", null,
      html("div", { class: "causes" }, sentences(decision.causes, decision.more_causes, fabric, running)),
      html("div", { class: "changes" },
        sentences(decision.changes, decision.more_changes, fabric, running),
        !decision.changes.length &&
          html("p", null, decision.failed ? "Planning failed, so the old routes stay" : "No route changed"))));
  return [
    html("h2", null, "Recent decisions"),
    html("ol", { class: "scroll", tabindex: 0 }, live.decisions.map(entry)),
  ];
}
