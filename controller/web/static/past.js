// What the history says of the selection: its charts, one moment, its incidents, runs and events.

import { facts, html, note, table } from "./dom.js";
import { findings } from "./explanation.js";
import { portOf } from "./fabric.js";
import { count, rate, seconds, times, whole } from "./format.js";
import { incidentRows } from "./incidents.js";
import { hrefOf, linkId, name } from "./selection.js";
import { dayAndTime, roundTop, timeChart } from "./timechart.js";

const hours = (value) => (value >= 100 ? whole(Math.round(value)) : String(Number(value.toFixed(value >= 1 ? 1 : 3))));
const jobAt = (job, at, label = name(job)) => html("a", { href: hrefOf("job", job, at) }, label);

function stepsOf([since, until], values) {
  const edge = (index) => since + ((until - since) * index) / values.length;
  return values.map((value, index) => [edge(index), edge(index + 1), value]);
}

const styled = (stretches, styleOf) => stretches.map((each) => [...each, styleOf(each[2])]);

function jobChart({ window, gaps, job }, at) {
  const top = roundTop([...job.measured.peaks, ...job.ideal.peaks]);
  if (!top) return note("No iteration time of it was recorded in this span.");
  const lines = [
    { steps: stepsOf(window, job.measured.peaks), style: "first peak" },
    { steps: stepsOf(window, job.measured.means), style: "first", label: "measured iteration time" },
    { steps: stepsOf(window, job.ideal.means), style: "ideal", label: "ideal" },
  ];
  const bands = [...styled(gaps, () => "plain"), ...styled(job.stalls, () => "bad")];
  return timeChart({ window, lines, top, format: seconds, title: "Iteration time", bands, at });
}

function linkChart({ window, gaps, link }, at, cable) {
  const directions = cable ? [`${cable.a} › ${cable.b}`, `${cable.b} › ${cable.a}`] : ["out", "in"];
  const lines = link.percents.flatMap(({ means, peaks }, index) => [
    { steps: stepsOf(window, peaks), style: `${index ? "second" : "first"} peak` },
    { steps: stepsOf(window, means), style: index ? "second" : "first", label: directions[index] },
  ]);
  const styleOf = (why) => ({ drained: "drained", healed: "healed", slow: "warn" })[why] ?? "bad";
  const bands = [...styled(gaps, () => "plain"), ...styled(link.faults, styleOf)];
  const top = Math.max(100, ...link.percents.flatMap(({ peaks }) => peaks));
  const format = (value) => `${Math.round(value)}%`;
  return [
    timeChart({ window, lines, top, format, title: "Load", bands, lanes: link.jobs, at }),
    link.percents.every(({ means }) => means.every((each) => each === null)) && note("Its load in this span is unknown."),
    link.job_count > link.jobs.length && note(`The ${link.jobs.length} of ${count(link.job_count, "job")} that used it longest.`),
  ];
}

export function chartOf(span, at, cable) {
  if (!span.job && !span.link) return null;
  return [
    span.job ? jobChart(span, at) : linkChart(span, at, cable),
    note("Click the chart to ask about a moment. Pale lines are peaks",
      span.link && ", and a bar shows when a job had a path here", "."),
  ];
}

export const caveatList = ({ caveats }) => caveats.map(({ text, during }) =>
  note(during && `From ${dayAndTime(during[0])} to ${dayAndTime(during[1])} only: `, text));

export const incidentList = ({ incidents, has_more_incidents: hasMore }, now) => [
  html("h3", null, "Incidents"),
  incidentRows(incidents, now) || note("None was recorded in this time."),
  hasMore && note(`The last ${incidents.length}. `, html("code", null, "hocket history incidents"), " lists more."),
];

const lostHours = (run) => (run.lost_gpu_hours === undefined
  ? "unknown"
  : `${hours(run.lost_gpu_hours)} of ${hours(run.gpu_hours)}`);
const slowest = (run) => (run.worst_slowdown ? jobAt(run.job, run.worst_at, times(run.worst_slowdown)) : "–");

export function endedJobDetail(detail, now) {
  const { run, run_count: runCount } = detail;
  return [
    html("h2", null, "Job ", name(run.job), html("span", { class: "tag" }, "ended")),
    facts([
      ["Began", dayAndTime(run.since)],
      [run.state === "ended" ? "Ended" : "Last seen", dayAndTime(run.until)],
      ["GPUs", whole(run.gpus)],
      ["GPU-hours lost to the network", lostHours(run), "double"],
      ["Slowest", slowest(run)],
    ]),
    runCount > 1 && note(`This is the last of ${whole(runCount)} runs of that name. A longer span of History lists the others.`),
    incidentList(detail, now),
  ];
}

export function jobMoment({ explanation, flows, flow_count: flowCount, caveat }) {
  const route = (path) => html("li", null, path.nodes.map((node, i) => [i > 0 && " › ", name(node)]));
  return [
    facts(["measured", "predicted", "ideal"].map((what) =>
      [`${what[0].toUpperCase()}${what.slice(1)}`, seconds(explanation[`${what}_seconds`] || null)])),
    findings({ findings: explanation.findings.length ? explanation.findings : null }),
    html("ul", { class: "paths scroll" }, flows.flatMap((flow) => flow.paths).map(route)),
    flowCount > flows.length && note(`The first ${flows.length} of ${count(flowCount, "flow")}.`),
    caveat && note(caveat),
  ];
}

export function linksMoment({ channels, channel_count: total, caveat, sampled }, fabric, at) {
  const row = (channel) => {
    const share = (bps) => `${Math.round((100 * bps) / channel.rate_bps)}%`;
    const node = fabric.nodes.get(channel.src);
    const link = node?.links.find((each) => portOf(each, node) === channel.src_port);
    const ends = [name(channel.src), " › ", name(channel.dst)];
    const state = channel.out_of_use.replace(/:.*/, "") || (channel.slow_bps > 0 && `slow: ${rate(channel.slow_bps)}`);
    const sharers = Object.entries(channel.predicted_bps_by_job).sort((a, b) => b[1] - a[1]);
    return [
      [link ? html("a", { href: hrefOf("link", linkId(link), at) }, ends) : ends,
        state && html("span", { class: "tag down" }, state)],
      channel.unmeasured ? "unknown" : share(channel.measured_bps),
      sharers.map(([job, bps]) => [html("span", { class: "job" }, jobAt(job, at), ` ${share(bps)}`), " "]),
    ];
  };
  return [
    channels.length
      ? html("div", { class: "scroll sharers stacks" }, table(["Link", "Measured", "Jobs, by their profiles"], channels.map(row)))
      : note("No link is known to have carried anything."),
    total > channels.length && note(`The busiest ${channels.length} of ${count(total, "direction")}, shared ones first.`),
    sampled[1] > sampled[0] && note(`Measured loads are means from ${dayAndTime(sampled[0])} to ${dayAndTime(sampled[1])}, ` +
      "so they hold what was sent before a fault in that time."),
    caveat && note(caveat),
  ];
}

export function runList({ runs, count: total }) {
  const row = (run) => [
    [jobAt(run.job, run.state === "running" ? undefined : (run.since + run.until) / 2),
      run.state !== "running" && html("span", { class: "tag" }, `ended ${run.state === "ended" ? "" : "after "}${dayAndTime(run.until)}`)],
    lostHours(run),
    slowest(run),
  ];
  return [
    html("h3", null, "GPU-hours lost to the network"),
    runs.length
      ? html("div", { class: "scroll runs stacks" }, table(["Job", "Lost", "Slowest"], runs.map(row)))
      : note("No job ran in this span."),
    total > runs.length && note(`The ${runs.length} of ${whole(total)} that lost the most.`),
  ];
}

export function eventList({ events, more }, { kind, id }) {
  const way = (paths) => paths.map((path) => path.nodes.slice(1, -1).join(" › ")).join(" and ");
  const change = ({ before, after }) => (after.length ? `was ${way(before)}, now ${way(after)}` : `lost its path by ${way(before)}`);
  const entry = (event) => html("li", null,
    html("a", { href: hrefOf(kind, id, event.at + 0.001) }, dayAndTime(event.at)),
    html("div", null, event.summary,
      event.moves.map((move) => note(`${move.src} to ${move.dst}: ${change(move)}`)),
      event.move_count > event.moves.length && note(`and ${count(event.move_count - event.moves.length, "other flow")}`)));
  return [
    html("h3", null, "Events"),
    events.length
      ? html("ol", { class: "scroll events", tabindex: 0 }, events.toReversed().map(entry))
      : note("None in this span."),
    more && note(`The last ${events.length}. `, html("code", null, "hocket history events"), " lists more."),
  ];
}
