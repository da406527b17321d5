// One job: its pace over time, its ranks, where its time goes, and its paths.

import { facts, html, note } from "./dom.js";
import { count, seconds, times, whole } from "./format.js";
import { ownIncidents } from "./incidents.js";
import { chip, slowdownOf, toneOf } from "./jobs.js";
import { rankView } from "./ranks.js";
import { name, toLink, toNode } from "./selection.js";
import { roundTop, timeChart } from "./timechart.js";
import { wayOf } from "./ways.js";

const RECENT_S = 120;
const PROFILES = {
  none: "none yet", declared: "declared", learned: "learned", counters: "from counters", remembered: "from its last run",
};

let readings = new Map();

// These are the page's own readings of the last two minutes, which are finer than the history's.
export function rememberPace(jobs) {
  const now = Date.now() / 1000;
  readings = new Map(jobs.map((job) => {
    const earlier = (readings.get(job.name) ?? []).filter(([, until]) => until > now - RECENT_S);
    return [job.name, [...earlier, [earlier.at(-1)?.[1] ?? now, now, job.measured_s]]];
  }));
}

function paceChart(job) {
  const steps = readings.get(job.name) ?? [];
  if (!job.ideal_s || !job.measured_s || steps.length < 2) return null;
  const window = [steps[0][0], steps.at(-1)[1]];
  const lines = [{ steps, style: toneOf(slowdownOf(job)) }, { steps: [[...window, job.ideal_s]], style: "ideal", label: "ideal" }];
  const top = roundTop([job.ideal_s, ...steps.map(([, , value]) => value)]);
  return timeChart({ window, lines, top, format: seconds, title: "Iteration time", heightPx: 64 });
}

// A step may be any of several switches, and a hop has no link where its cable is not known.
function path(fabric, { steps, links, share }) {
  const step = (nodes) => (nodes.length === 1
    ? toNode(nodes[0])
    : html("span", { class: "either" }, nodes.map((node, index) => [index > 0 && " or ", toNode(node)])));
  const arrow = (link, index) => {
    if (link === null) return html("span", { class: "hop", title: "Hashing chooses the cable" }, "»");
    const anchor = toLink(fabric.links[link], "›");
    anchor.setAttribute("aria-label", `link from ${steps[index]} to ${steps[index + 1]}`);
    anchor.className = "hop";
    return anchor;
  };
  return html("li", null,
    step(steps[0]),
    links.map((link, index) => [arrow(link, index), step(steps[index + 1])]),
    share < 0.995 && html("span", { class: "tag" }, `${Math.round(100 * share)}%`));
}

function paths(fabric, way, detail) {
  if (!detail.flow_count) return note(detail.status.note ?? way.noPaths);
  const parts = detail.flows.flat();
  return [
    detail.status.note && note(detail.status.note),
    html("ul", { class: "paths scroll" }, parts.map((part) => path(fabric, part))),
    detail.flow_count > detail.flows.length &&
      note(`The longest ${detail.flows.length} of ${count(detail.flow_count, "flow")}. The map shows all.`),
    parts.some((part) => part.links.includes(null)) && note("At », the switch's hashing chooses the cable."),
  ];
}

export function jobDetail(fabric, live, detail, explanation) {
  const job = detail.status;
  const slowdown = slowdownOf(job);
  const { slot } = detail;
  const isAwaited = ["installed", "next_hops"].includes(live.paths) && !job.installed && detail.flow_count > 0;
  return [
    html("h2", null, chip(job.name), "Job ", name(job.name)),
    ownIncidents(detail, live.now),
    facts([
      ["Iteration", job.stalled_s
        ? html("span", { class: "bad" }, `stalled for ${seconds(Math.round(job.stalled_s))}`)
        : seconds(job.measured_s)],
      ["Ideal", seconds(job.ideal_s)],
      ["Slowdown", slowdown ? html("span", { class: toneOf(slowdown) }, times(slowdown)) : "–"],
      ["Agents", `${whole(job.agents)} of ${whole(job.ranks)}`],
      ["Profile", PROFILES[job.profile]],
      ["Pacing", slot ? `every ${seconds(slot.period_s)}` : "runs free"],
    ]),
    html("div", null, paceChart(job)),
    html("h3", null, "Ranks by server"),
    html("div", null, rankView(fabric, detail.ranks)),
    html("h3", null, "Where its time goes"),
    html("div", null, explanation),
    html("h3", null, wayOf(live).heading, isAwaited && html("span", { class: "tag" }, "not confirmed yet")),
    paths(fabric, wayOf(live), detail),
  ];
}
