// Incidents: the page's first section, their rows in other lists, and the panel of one.

import { facts, html, note } from "./dom.js";
import { count, duration, whole } from "./format.js";
import { chip } from "./jobs.js";
import { hrefOf, name, toJob, toLink, toNode } from "./selection.js";
import { dayAndTime } from "./timechart.js";

// So many are spelled out, and the rest get a line each.
const SPELLED_OUT = 2;
const TONES = { critical: "bad", warning: "warn", notice: "plain" };
const BASES = {
  measured: "Measured against the job's own pace",
  modelled: "Its measured pace, against the model's ideal",
};

const toneOf = (incident) => (incident.state === "open" ? TONES[incident.severity] : "plain");
const withCode = (text) => text.split("`").map((part, index) => (index % 2 ? html("code", null, part) : part));
const jobNames = (incident) => incident.costs.map(({ job }, index) => [index > 0 && ", ", name(job)]);

// A name keeps its case.
function asSentence(fabric, text) {
  const [word] = text.split(" ", 1);
  return /^[a-z]+$/.test(word) && !fabric.nodes.has(word) ? `${text[0].toUpperCase()}${text.slice(1)}` : text;
}

function when(incident, now) {
  if (incident.state === "open") return `for ${duration(now - incident.began)}`;
  const length = duration(incident.until - incident.began);
  return `${dayAndTime(incident.began)}, for ${incident.state === "unknown" ? "at least " : ""}${length}`;
}

function tags(incident) {
  if (incident.state !== "open") return incident.state === "ended" && html("span", { class: "tag plain" }, "ended");
  return incident.is_avoided
    ? html("span", { class: "tag healed" }, "healed")
    : html("span", { class: "tag" }, incident.severity);
}

const title = (incident) => [html("b", null, incident.title), " ", html("span", { class: "component" }, name(incident.component))];
const toIncident = (incident) => html("a", { href: hrefOf("incident", incident.key) }, title(incident));

function harmed(fabric, incident) {
  if (!incident.job_count) return html("p", { class: "quiet" }, "No job is known to be harmed.");
  const more = incident.job_count - incident.costs.length;
  const row = ({ job, basis, summary }) => html("li", null,
    fabric.hostsOf.has(job) && chip(job), toJob(job), ": ", summary,
    basis in BASES && html("span", { class: "tag plain", title: BASES[basis] }, basis));
  return [
    html("ul", { class: "costs scroll" }, incident.costs.map(row)),
    more > 0 && note(html("a", { href: hrefOf("incident", incident.key) }, `And ${count(more, "more job")}`)),
    incident.has_more_jobs && note(`An incident keeps ${whole(incident.job_count)} jobs, so there may be more.`),
  ];
}

function story(fabric, incident, stack) {
  const part = (term, ...content) => html("div", null, html("dt", null, term), html("dd", null, content));
  return html("dl", { class: "story" },
    part("Evidence", html("p", { class: "evidence" }, asSentence(fabric, incident.summary)), stack),
    part("Who is harmed", harmed(fabric, incident)),
    part("What Hocket did", incident.action
      ? html("p", { class: "action" }, withCode(asSentence(fabric, incident.action.replace(/\.?$/, "."))))
      : html("p", { class: "quiet" }, "No action is recorded.")),
    part("What to do", html("p", { class: "advice" }, withCode(incident.advice))));
}

const card = (fabric, incident, now) =>
  html("article", { class: `incident card ${toneOf(incident)}`, "data-kind": incident.kind },
    html("h3", null, toIncident(incident), tags(incident),
      html("time", { title: `Since ${dayAndTime(incident.began)}` }, when(incident, now))),
    story(fabric, incident));

export function incidentRows(incidents, now) {
  const row = (incident) => {
    const more = incident.job_count - incident.costs.length;
    return html("li", { class: `incident ${toneOf(incident)}`, "data-kind": incident.kind },
      html("span", null, toIncident(incident), tags(incident)),
      html("small", null, jobNames(incident), incident.costs.length > 0 && more > 0 && ` and ${whole(more)} more`),
      html("time", null, when(incident, now)));
  };
  return incidents.length > 0 && html("ul", { class: "incident-rows scroll" }, incidents.map(row));
}

// The open incidents of a job, a link or a switch, for the top of its panel.
export const ownIncidents = ({ incidents, incident_count: total }, now) => html("div", null,
  incidentRows(incidents, now),
  total > incidents.length && note(`The most urgent ${incidents.length} of ${count(total, "incident")}.`));

// No incident is good news only as far as something is looking.
function lookout({ echoes }) {
  if (!echoes.nodes) return ["No ", html("code", null, "hocket node"), " is running, so a link that drops packets silently may go unseen."];
  return `Echoes from ${count(echoes.nodes, "node")} cross ${whole(echoes.covered)} of the ${count(echoes.links, "link")} in use.`;
}

// While something is selected every incident takes one line, so that the selection stays in view.
export function incidentBoard(fabric, live, isBrief) {
  const { incidents, incident_count: total, ended_incidents: ended } = live;
  const spelledOut = isBrief ? [] : incidents.filter((each) => each.severity !== "notice").slice(0, SPELLED_OUT);
  const rows = incidentRows(incidents.slice(spelledOut.length), live.now);
  return [
    html("div", { class: total ? "heading" : "heading card calm" },
      html("h2", null, total ? count(total, "open incident") : "No open incidents"),
      html("small", null, lookout(live))),
    spelledOut.map((incident) => card(fabric, incident, live.now)),
    rows && html("div", { class: "card brief" }, rows,
      total > incidents.length && note(`These are the most urgent ${incidents.length}. `, html("code", null, "hocket status"), " lists all.")),
    !isBrief && ended.length > 0 && html("div", { class: "card brief ended" }, incidentRows(ended, live.now),
      live.has_more_ended && note(`The last ${ended.length} that ended. History, below, has the others.`)),
  ];
}

function atFault(fabric, incident) {
  const link = fabric.linksById.get(incident.link);
  const more = incident.node_count - incident.nodes.length;
  const places = [link && toLink(link), ...incident.nodes.map((node) => (fabric.nodes.has(node) ? toNode(node) : name(node)))]
    .filter(Boolean);
  return places.length > 0 && ["Where",
    html("div", { class: "machines scroll" }, places.map((place) => [place, " "]), more > 0 && `and ${whole(more)} more`), "wide"];
}

export function incidentDetail(fabric, live, incident) {
  const sequel = live.incidents.find((each) => each.id === incident.id && each.key !== incident.key);
  const frames = incident.stack.map((frame, index) => [index > 0 && "\n", html("span", null, frame)]);
  const stack = frames.length > 0 && html("pre", { class: "scroll", tabindex: 0 }, frames);
  const ends = {
    open: ["Open for", duration(live.now - incident.began)],
    ended: ["Ended", dayAndTime(incident.until)],
    unknown: ["Last seen", dayAndTime(incident.until)],
  };
  return [
    html("h2", { class: toneOf(incident) }, title(incident), tags(incident)),
    facts([["Found", dayAndTime(incident.began)], ends[incident.state], atFault(fabric, incident)]),
    incident.state === "unknown" && note("It was still open when the controller stopped recording."),
    sequel && note("The same fault is ", html("a", { href: hrefOf("incident", sequel.key) }, "open again"), "."),
    story(fabric, incident, stack),
  ];
}
