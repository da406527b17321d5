// The panels of a switch, a host and a server.

import { facts, html, note, table } from "./dom.js";
import { portOf } from "./fabric.js";
import { count, rate, whole } from "./format.js";
import { ownIncidents } from "./incidents.js";
import { jobList } from "./jobs.js";
import { isFaulty, load } from "./links.js";
import { takenOff } from "./outages.js";
import { name, toLink, toNode, toServer } from "./selection.js";
import { speaksOpenFlow, wayOf } from "./ways.js";

const drained = (text) => html("span", { class: "drained" }, text);
const addresses = (node) => node.addresses.map((address) => html("div", null, address));

// The faulty come first, since a switch has more ports than fit.
function ports(fabric, node) {
  const row = (link) => [
    toLink(link, `${portOf(link, node)} to `, name(fabric.farEnd(link, node).name)),
    rate(link.rateBps),
    load(link),
  ];
  const links = node.links.toSorted((a, b) => isFaulty(b) - isFaulty(a));
  return html("div", { class: "scroll" }, table(["Port", "Rate", "Load"], links.map(row)));
}

function connection(fabric, live, node) {
  if (!speaksOpenFlow(live)) return fabric.away.has(node.name) ? html("span", { class: "warn" }, "no session") : "connected";
  if (fabric.unseen.has(node.name)) return fabric.away.has(node.name) ? "never connected" : "not used";
  return fabric.away.has(node.name)
    ? html("span", { class: "bad" }, "away; it forwards as it was left")
    : "connected";
}

// The jobs whose paths are not known, and that hashing may send this way.
export const maybeHere = ({ jobs, job_count: total }) => total > 0 &&
  [html("h3", null, "May be hashed this way"), html("p", { class: "maybe" }, jobList(jobs, total))];

function jobsThrough(fabric, live, node, { known, maybe }) {
  const own = fabric.jobsOn(node.links.flatMap((link) => fabric.hostOn(link) ?? []));
  if (own.length) return [html("h3", null, "Jobs on its hosts"), html("p", null, jobList(own))];
  return [
    wayOf(live).through && [
      html("h3", null, wayOf(live).through),
      known.job_count ? html("p", null, jobList(known.jobs, known.job_count)) : note("None."),
    ],
    maybeHere(maybe),
  ];
}

export function switchDetail(fabric, live, node, detail) {
  const isDrained = fabric.drained.has(node.name);
  const out = node.links.filter((link) => link.fault);
  const [session, entries] = speaksOpenFlow(live) ? ["OpenFlow", "Rules"] : ["BGP", "Host routes"];
  return [
    html("h2", null, "Switch ", name(node.name)),
    ownIncidents(detail, live.now),
    facts([
      isDrained ? ["State", drained("drained")] : detail.is_programmed && !fabric.away.has(node.name) && ["State", "in service"],
      detail.is_programmed ? [session, connection(fabric, live, node)] : ["Routing", "its own"],
      detail.rules !== null && [entries, whole(detail.rules)],
      speaksOpenFlow(live) && ["Datapath id", `0x${node.dpid.replace(/^0+(?=.)/, "")}`],
    ]),
    isDrained && note(`${wayOf(live).drain} until `, html("code", null, "hocket undrain"), " is run for it."),
    html("div", null, out.length > 0 && takenOff(fabric, live, out, detail.taken_off, ` ${count(out.length, "link")} out of use`)),
    html("div", null, jobsThrough(fabric, live, node, detail)),
    ports(fabric, node),
  ];
}

function service(fabric, hosts) {
  const share = (some, state) => (some.length < hosts.length ? `${count(some.length, "NIC")} ${state}` : state);
  const unplugged = hosts.filter((host) => host.links.every((link) => link.fault));
  if (unplugged.length) return html("span", { class: "bad" }, share(unplugged, "cut off"));
  const held = hosts.filter((host) => fabric.drained.has(host.name));
  return held.length ? drained(`${share(held, "drained")}: no new job`) : "in service";
}

export function jobFact(fabric, hosts) {
  const jobs = fabric.jobsOn(hosts);
  return [jobs.length > 1 ? "Jobs" : "Job", jobs.length ? jobList(jobs) : "none", "wide"];
}

function nics(fabric, server) {
  const row = (nic) => [
    [toNode(nic.name), " ", html("small", null, nic.addresses[0])],
    nic.rail === undefined ? nic.role ?? "–" : String(nic.rail),
    nic.links.map((link) => html("div", null, toLink(link, name(fabric.farEnd(link, nic).name)))),
    nic.links.map((link) => html("div", null, load(link))),
  ];
  return html("div", { class: "nics" }, table(["NIC", "Rail", "Switch", "Load"], server.nics.map(row)));
}

export function hostDetail(fabric, live, host, detail) {
  const { server } = host;
  return [
    html("h2", null, "Host ", name(host.name)),
    ownIncidents(detail, live.now),
    facts([
      jobFact(fabric, [host]),
      ["Address", addresses(host)],
      server && ["Server", [toServer(server.name), server.rails.length > 1 && host.rail !== undefined && `, rail ${host.rail}`]],
      host.role && ["Role", host.role],
      ["State", service(fabric, [host])],
    ]),
    ports(fabric, host),
    server?.nics.length > 1 && [html("h3", null, "Its server's NICs"), nics(fabric, server)],
  ];
}

export const serverDetail = (fabric, live, server, detail) => [
  html("h2", null, "Server ", name(server.name)),
  ownIncidents(detail, live.now),
  facts([
    jobFact(fabric, server.nics),
    ["GPUs", server.gpuType ? `${server.gpus} × ${server.gpuType}` : whole(server.gpus)],
    ["NICs", whole(server.nics.length)],
    ["State", service(fabric, server.nics)],
  ]),
  nics(fabric, server),
];
