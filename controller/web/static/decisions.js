// Recent replans, each as its causes and what it changed.

import { html, note } from "./dom.js";
import { clock, seconds, whole } from "./format.js";
import { toJob, toLink } from "./selection.js";
import { wayOf } from "./ways.js";

function sentences(notes, more, fabric) {
  const subject = ({ job, link }) => {
    if (link !== null) return ["Link ", toLink(fabric.links[link]), " "];
    return job !== null && [toJob(job), " "];
  };
  return [
    notes.map((each) => html("p", null, subject(each), each.text)),
    more > 0 && note(`and ${whole(more)} more`),
  ];
}

export function decisionList(fabric, live) {
  const entry = (decision) => html("li", null,
    html("div", { class: "when" },
      html("time", null, clock(decision.at_unix_s)),
      html("small", null, decision.planning_s < 0.001 ? "at once" : `in ${seconds(decision.planning_s)}`)),
    html("div", null,
      html("div", { class: "causes" }, sentences(decision.causes, decision.more_causes, fabric)),
      html("div", { class: "changes" },
        sentences(decision.changes, decision.more_changes, fabric),
        !decision.changes.length &&
          html("p", null, decision.failed ? "Planning failed, so the old plan stays" : "The plan stayed as it was"))));
  return [
    html("h2", null, "Recent decisions"),
    html("ol", { class: "scroll", tabindex: 0 }, live.decisions.map(entry)),
    live.has_more_decisions && note(`The last ${live.decisions.length}. History has the earlier moves.`),
    wayOf(live).decisions && note(wayOf(live).decisions),
  ];
}
