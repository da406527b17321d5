// Where routers hash: the collisions that probes have shown, and what steering would gain.

import { html, note, table } from "./dom.js";
import { seconds, whole } from "./format.js";
import { toJob, toLink } from "./selection.js";

function collisions(fabric, seen) {
  if (!seen.probes) return note("Paths are unknown, since probes are off, so no collision can be named.");
  if (seen.assessing) return note("The paths have just changed, and are being assessed.");
  if (!seen.collision_count) {
    return note(seen.flows_known ? "No flows collide on the known paths." : "No path is known yet.");
  }
  const row = ({ channel, flows, jobs }) =>
    [toLink(fabric.links[channel >> 1]), whole(flows), jobs.join(", ")];
  const more = seen.collision_count - seen.collisions.length;
  return [
    html("div", { class: "scroll" }, table(["Link", "Flows", "Jobs"], seen.collisions.map(row))),
    more > 0 && note(`And ${whole(more)} more, which hocket status lists.`),
  ];
}

export const observation = (fabric, seen) => [
  html("h2", null, "Collisions"),
  collisions(fabric, seen),
  seen.gains.length > 0 && [
    html("h3", null, "Predicted iteration times"),
    table(["Job", seen.modelled ? "Modelled hashing" : "Probed paths", "If steered"],
      seen.gains.map((gain) => [toJob(gain.job), seconds(gain.current_s), seconds(gain.steered_s)])),
  ],
];
