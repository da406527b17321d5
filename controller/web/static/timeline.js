// One link: who sends over it, and when, in each direction.

import { facts, html, note, svg } from "./dom.js";
import { stateOf } from "./fabric.js";
import { bytes, clock, count, percent, rate, seconds } from "./format.js";
import { ownIncidents } from "./incidents.js";
import { chip, colourOf } from "./jobs.js";
import { jobFact, maybeHere } from "./nodes.js";
import { takenOff } from "./outages.js";
import { name, toJob, toNode } from "./selection.js";
import { speaksOpenFlow, wayOf } from "./ways.js";

const LANE_PX = 26;
const PERIODS_SHOWN = 2;
const MOST_BARS = 400;

const periodOf = (lane) => lane.slot?.period_s ?? lane.period_s;

// A bar's height is the share of the link that the phase needs, to end on time.
function laneChart(lane, spanS, rateBps) {
  const periodS = periodOf(lane);
  const x = (atS) => `${(100 * atS) / spanS}%`;
  const offsetS = (lane.slot?.offset_s ?? 0) % periodS;
  const repeats = Math.ceil(spanS / periodS) + 1;
  const blurred = repeats * lane.bursts.length > MOST_BARS;
  const bar = (startS, lengthS, sizeBytes, title) => {
    const height = Math.max(3, (LANE_PX - 4) * Math.min(1, (8 * sizeBytes) / lengthS / rateBps || 0));
    return svg("rect", { class: "burst", x: x(startS), width: x(lengthS), y: LANE_PX - height, height },
      svg("title", null, title));
  };
  const iteration = (startS) => [
    lane.bursts.map(({ phase, kind, every, began_s: began, ended_s: ended, size_bytes: size }) =>
      bar(startS + began, ended - began, size,
        `phase ${phase} (${kind}): ${bytes(size)} in ${seconds(ended - began)}` +
        (every > 1 ? `, as the mean of ${every} iterations` : ""))),
    svg("line", { class: "start", x1: x(startS), x2: x(startS), y2: LANE_PX }),
  ];
  const size = lane.bursts.reduce((sum, burst) => sum + burst.size_bytes, 0);
  const label = `${count(lane.burst_count, "phase")} with ${bytes(size)}, every ${seconds(periodS)}`;
  return svg("svg",
    { class: `lane ${colourOf(lane.job)} ${lane.slot ? "paced" : "free"}`, role: "img", "aria-label": label },
    blurred
      ? bar(0, spanS, (size * spanS) / periodS, `${label}: too fine to draw, so this is its mean`)
      : Array.from({ length: repeats }, (_, i) => iteration(offsetS + (i - 1) * periodS)));
}

function laneRow(lane, spanS, rateBps) {
  const { slot } = lane;
  const timing = slot
    ? `slot at ${seconds(slot.offset_s)}, every ${seconds(slot.period_s)}`
    : `runs free, ideally every ${seconds(lane.period_s)}`;
  const cut = lane.burst_count > lane.bursts.length ? `; its ${lane.bursts.length} largest phases` : "";
  return [
    html("div", { class: "lane-name" },
      html("span", null, chip(lane.job), toJob(lane.job)), html("small", null, timing, cut)),
    laneChart(lane, spanS, rateBps),
  ];
}

function direction(fabric, live, link, index, plan, spanS) {
  const { src, dst } = fabric.channel(2 * link.index + index);
  const share = (bps) => percent(Math.round((100 * bps) / link.rateBps));
  const loads = [
    link.percents[index] === null ? "not measured" : `measured ${percent(link.percents[index])}`,
    plan.job_count > 0 && `${wayOf(live).load} ${share(plan.predicted_bps)}`,
    plan.background_bps && `other traffic ${share(plan.background_bps)}`,
  ];
  return html("div", { class: "direction" },
    html("h3", null, html("span", null, name(src), " › ", name(dst)),
      html("small", null, loads.filter(Boolean).join(", "))),
    plan.lanes.map((lane) => laneRow(lane, spanS, link.rateBps)),
    plan.lanes.length
      ? html("div", { class: "axis" }, ["0", seconds(spanS / 2), seconds(spanS)].map((text) =>
        html("span", null, text)))
      : wayOf(live).nobody && note(wayOf(live).nobody),
    plan.job_count > plan.lanes.length &&
      note(`The heaviest ${plan.lanes.length} of ${count(plan.job_count, "job")}.`));
}

function state(live, link) {
  const toned = (...text) => html("span", { class: stateOf(link) }, text);
  if (link.fault) return toned(link.why, link.since && ` since ${clock(link.since)}`);
  if (link.usableBps) return toned(`only ${rate(link.usableBps)} for jobs`);
  if (link.blame) return toned(`${link.blame}, and in use`);
  if (link.unknown) return "unknown, until its switches connect";
  return speaksOpenFlow(live) ? "in use" : "no fault is known";
}

export function linkDetail(fabric, live, link, detail) {
  const lanes = detail.directions.flatMap((each) => each.lanes);
  const spanS = PERIODS_SHOWN * Math.max(...lanes.map(periodOf));
  const [host, way] = [fabric.hostOn(link), wayOf(live)];
  return [
    html("h2", null, "Link ", toNode(link.a), " – ", toNode(link.b)),
    ownIncidents(detail, live.now),
    facts([
      host && jobFact(fabric, [host]),
      ["Rate", rate(link.rateBps)],
      ["Ports", `${link.aPort} and ${link.bPort}`],
      ["State", state(live, link), link.fault && "wide"],
    ]),
    html("div", null, link.fault && takenOff(fabric, live, [link], detail.taken_off)),
    (!link.fault || lanes.length > 0) &&
      detail.directions.map((plan, index) => direction(fabric, live, link, index, plan, spanS)),
    !host && !link.fault && maybeHere(detail.maybe),
    !link.fault && way.link && note(way.link),
    !way.isExact && detail.cables > 1 &&
      note(`${detail.cables} cables join these switches, and which of them a flow takes is not known.`),
    lanes.length > 0 &&
      note("Bars come from the jobs' profiles, not from counters. Height is the share of the link."),
    lanes.some((lane) => !lane.slot) &&
      note("Pale bars run free: each row is drawn from its own start. Such jobs drift through every " +
        "alignment, so their bars will meet at times, wherever they stand here."),
    lanes.some((lane) => lane.slot) &&
      note("Solid bars are paced, and share one clock. Each line is the start of a slot."),
  ];
}
