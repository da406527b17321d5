// One job: its pace over time, where its time goes, its hosts and its paths.

import { facts, html, note } from "./dom.js";
import { count, seconds, times, whole } from "./format.js";
import { chip, slowdownOf, toneOf } from "./jobs.js";
import { name, toLink, toNode, toServer } from "./selection.js";
import { roundTop, timeChart } from "./timechart.js";

const MOST_MACHINES = 128;
const RECENT_S = 120;
const PROFILES = {
  none: "none yet", declared: "declared", learned: "learned", counters: "from counters",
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

// By server where the fabric has servers, in the order of the ranks.
function machines(hosts) {
  if (!hosts.length) return note("Not known yet: its agents have not said where they are.");
  const things = [...new Set(hosts.map((host) => host.server ?? host))];
  return [
    html("p", { class: "machines scroll" }, things.slice(0, MOST_MACHINES).map((thing) =>
      [thing.nics ? toServer(thing.name) : toNode(thing.name), " "])),
    things.length > MOST_MACHINES && note(`The first ${MOST_MACHINES} of ${whole(things.length)}. The map shows all.`),
  ];
}

function path(fabric, { channels, share }) {
  const hops = channels.map((index) => fabric.channel(index));
  const arrow = ({ link, src, dst }) => {
    const anchor = toLink(link, "›");
    anchor.setAttribute("aria-label", `link from ${src} to ${dst}`);
    anchor.className = "hop";
    return anchor;
  };
  return html("li", null,
    toNode(hops[0].src),
    hops.map((hop) => [arrow(hop), toNode(hop.dst)]),
    share < 1 && html("span", { class: "tag" }, `${Math.round(100 * share)}%`));
}

function paths(fabric, live, detail) {
  if (!detail.flow_count) {
    if (detail.status.note) return note(detail.status.note);
    return note(live.policy === "ecmp" ? "Under ECMP, the switches' hashing chooses them." : "None yet.");
  }
  return [
    detail.status.note && note(detail.status.note),
    html("ul", { class: "paths scroll" }, detail.flows.flat().map((part) => path(fabric, part))),
    detail.flow_count > detail.flows.length &&
      note(`The longest ${detail.flows.length} of ${count(detail.flow_count, "flow")}. The map shows all.`),
  ];
}

export function jobDetail(fabric, live, detail, hosts, explanation) {
  const job = detail.status;
  const slowdown = slowdownOf(job);
  const { slot } = detail;
  return [
    html("h2", null, chip(job.name), "Job ", name(job.name)),
    facts([
      ["Iteration", job.stalled_s
        ? html("span", { class: "bad" }, `stalled for ${seconds(Math.round(job.stalled_s))}`)
        : seconds(job.measured_s)],
      ["Ideal", seconds(job.ideal_s)],
      ["Slowdown", slowdown ? html("span", { class: toneOf(slowdown) }, times(slowdown)) : "–"],
      ["Agents", `${whole(job.agents)} of ${count(job.ranks, "rank")}`],
      ["Profile", PROFILES[job.profile]],
      ["Pacing", slot ? `every ${seconds(slot.period_s)}` : "runs free"],
    ]),
    html("div", null, paceChart(job)),
    html("h3", null, "Where its time goes"),
    html("div", null, explanation),
    html("h3", null, hosts[0]?.server ? "Servers" : "Hosts"),
    html("div", null, machines(hosts)),
    html("h3", null, live.shadow ? "Planned paths, not installed" : "Paths",
      !live.shadow && !job.installed && detail.flow_count > 0 &&
        html("span", { class: "tag" }, "not confirmed yet")),
    paths(fabric, live, detail),
  ];
}
