// The panel for whatever is selected: fetching it, and saying what it picks out on the map.

import { get } from "./daemon.js";
import { html, note } from "./dom.js";
import { explanationOf, forgetExplanation } from "./explanation.js";
import { incidentDetail } from "./incidents.js";
import { jobDetail } from "./job.js";
import { hostDetail, serverDetail, switchDetail } from "./nodes.js";
import { endedJobDetail } from "./past.js";
import { searchResults } from "./search.js";
import { selected } from "./selection.js";
import { linkDetail } from "./timeline.js";

// More names than this would hide each other on the map, where the nodes are still lit.
const MOST_MARKED = 4;

const overview = () => [
  html("h2", null, "Select"),
  html("ul", { class: "hints" }, [
    ["an incident", " for its whole story, and a link to send;"],
    ["a job", " for its ranks and paths, and for what holds it up;"],
    ["a link", " for who sends over it, and when;"],
    ["a switch, server or host", " for its incidents, jobs and ports."],
  ].map(([what, why]) => html("li", null, html("b", null, what), why))),
  note(html("kbd", null, "/"), " searches, and ", html("kbd", null, "Esc"), " clears the selection."),
];

const linksOf = (nodes) => nodes.flatMap((node) => node.links.map((link) => link.index));

function ofIncident(fabric, live, incident) {
  if (incident.unknown) throw new Error(`This controller does not know that incident: ${incident.unknown}.`);
  const link = fabric.linksById.get(incident.link);
  const nodes = (link ? [link.a, link.b] : incident.nodes).flatMap((node) => fabric.nodes.get(node) ?? []);
  const subject = link ? { kind: "link", id: incident.link } : incident.job_count === 1 && { kind: "job", id: incident.costs[0].job };
  return {
    content: incidentDetail(fabric, live, incident),
    lit: link ? [link.index] : nodes.length ? linksOf(nodes) : undefined,
    marked: nodes.length <= MOST_MARKED ? nodes : [],
    past: { ...subject, around: incident.until },
  };
}

// Returns the panel's `content`, the numbers of the links that are `lit`, and the nodes or servers
// that are `marked` with their names. `past` may give the history another subject, and a time.
export async function detailOf(fabric, live, redraw) {
  const { kind, id } = selected();
  if (kind !== "job") forgetExplanation();
  if (kind === "job") {
    const detail = await get("job", { name: id });
    if (detail.unknown) throw new Error(`No job of that name is running, and ${detail.unknown}.`);
    if (detail.run) return { content: endedJobDetail(detail, live.now), past: { kind, id, around: detail.run.until } };
    const content = jobDetail(fabric, live, detail, explanationOf(id, live.revision, redraw));
    return { content, lit: [...detail.links, ...linksOf(fabric.hostsOf.get(id) ?? [])] };
  }
  if (kind === "incident") return ofIncident(fabric, live, await get("incident", { key: id }));
  if (kind === "link" && fabric.linksById.has(id)) {
    const link = fabric.linksById.get(id);
    const content = linkDetail(fabric, live, link, await get(`link/${link.index}`));
    return { content, lit: [link.index], marked: [link.a, link.b].map((end) => fabric.nodes.get(end)) };
  }
  if (kind === "node" && fabric.nodes.has(id)) {
    const node = fabric.nodes.get(id);
    const content = node.height
      ? switchDetail(fabric, live, node, await get("switch", { name: id }))
      : hostDetail(fabric, live, node, await get("host", { name: id }));
    return { content, lit: linksOf([node]), marked: [node] };
  }
  if (kind === "server" && fabric.servers.has(id)) {
    const server = fabric.servers.get(id);
    const content = serverDetail(fabric, live, server, await get("server", { name: id }));
    return { content, lit: linksOf(server.nics), marked: [server] };
  }
  if (kind === "search") return { content: await searchResults(fabric, id) };
  if (kind) throw new Error(`the fabric has no ${id}`);
  return { content: overview() };
}
