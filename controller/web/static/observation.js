// Where routers hash: the collisions that probes have shown, and what steering would gain.

import { html, note, table } from "./dom.js";
import { count, seconds, whole } from "./format.js";
import { jobList } from "./jobs.js";
import { name, toJob, toLink } from "./selection.js";

// A smaller difference is within the model's error.
const LEAST_SAVED = 0.005;

function collisions(fabric, seen) {
  if (!seen.probes) return note("Paths are unknown, since probes are off, so no collision can be named.");
  if (seen.assessing) return note("The paths have just changed, and are being assessed.");
  const unknown = seen.flows_unknown > 0 &&
    note(`The paths of ${count(seen.flows_unknown, "flow")} are unknown, so there may be other collisions.`);
  if (!seen.collision_count) {
    return seen.flows_known ? [note("No flows collide on the known paths."), unknown] : note("No path is known yet.");
  }
  const row = ({ channel, flows, jobs, job_count: jobCount }) => {
    const { link, src, dst } = fabric.channel(channel);
    return [toLink(link, name(src), " › ", name(dst)), whole(flows), jobList(jobs, jobCount)];
  };
  return [
    html("div", { class: "scroll collisions stacks" }, table(["Link", "Flows", "Jobs"], seen.collisions.map(row))),
    seen.collision_count > seen.collisions.length
      ? note(`The ${seen.collisions.length} most crowded of ${whole(seen.collision_count)}. `,
        html("code", null, "hocket status --all"), " lists all.")
      : note(`${count(seen.collision_count, "direction")} of links, the most crowded first.`),
    unknown,
  ];
}

function saved({ current_s: currentS, steered_s: steeredS }) {
  const share = (currentS - steeredS) / currentS;
  if (!(Math.abs(share) >= LEAST_SAVED)) return "none";
  const amount = `${seconds(Math.abs(currentS - steeredS))} (${Math.round(100 * Math.abs(share))}%)`;
  return share > 0 ? html("b", null, amount) : `loses ${amount}`;
}

function gains(seen, isSteered) {
  const row = (gain) => [toJob(gain.job), seconds(gain.current_s), seconds(gain.steered_s), saved(gain)];
  return seen.gains.length > 0 && [
    html("h2", null, isSteered ? "What more steering would save" : "What steering would save"),
    html("div", { class: "scroll gains stacks" },
      table(["Job", seen.modelled ? "Modelled hashing" : "Probed paths", "If steered", "Time saved"], seen.gains.map(row))),
    note(seen.gain_count > seen.gains.length && `The ${whole(seen.gains.length)} that gain most, of `,
      `${count(seen.gain_count, "job")}. These are the model's times for an iteration.`),
  ];
}

export const observation = (fabric, { observation: seen, paths }) => [
  html("div", null, html("h2", null, "Collisions"), collisions(fabric, seen)),
  html("div", null, gains(seen, paths === "steered")),
];
