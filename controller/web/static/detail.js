// The panel for whatever is selected: fetching it, and saying what it picks out on the map.

import { get } from "./daemon.js";
import { html, note } from "./dom.js";
import { explanationOf, forgetExplanation } from "./explanation.js";
import { jobDetail } from "./job.js";
import { hostDetail, serverDetail, switchDetail } from "./nodes.js";
import { searchResults } from "./search.js";
import { selected } from "./selection.js";
import { linkDetail } from "./timeline.js";

const overview = () => [
  html("h2", null, "Select"),
  html("ul", { class: "hints" }, [
    ["a job", " for its hosts and paths, and for what holds it up;"],
    ["a link", " for who sends over it, and when;"],
    ["a switch, server or host", " for its jobs and ports."],
  ].map(([what, why]) => html("li", null, html("b", null, what), why))),
  note(html("kbd", null, "/"), " searches, and ", html("kbd", null, "Esc"), " clears the selection."),
];

const linksOf = (nodes) => nodes.flatMap((node) => node.links.map((link) => link.index));

// Returns the panel's `content`, the numbers of the links that are `lit`, and the nodes or servers
// that are `marked` with their names.
export async function detailOf(fabric, live, redraw) {
  const { kind, id } = selected();
  if (kind !== "job") forgetExplanation();
  if (kind === "job") {
    const detail = await get("job", { name: id });
    const hosts = fabric.hostsOf.get(id) ?? [];
    const content = jobDetail(fabric, live, detail, hosts, explanationOf(id, live.revision, redraw));
    return { content, lit: [...detail.links, ...linksOf(hosts)] };
  }
  if (kind === "link" && fabric.linksById.has(id)) {
    const link = fabric.linksById.get(id);
    const content = linkDetail(fabric, live, link, await get(`link/${link.index}`));
    return { content, lit: [link.index], marked: [link.a, link.b].map((end) => fabric.nodes.get(end)) };
  }
  if (kind === "node" && fabric.nodes.has(id)) {
    const node = fabric.nodes.get(id);
    const content = node.height
      ? switchDetail(fabric, live, node, await get("switch", { name: id }))
      : hostDetail(fabric, node);
    return { content, lit: linksOf([node]), marked: [node] };
  }
  if (kind === "server" && fabric.servers.has(id)) {
    const server = fabric.servers.get(id);
    return { content: serverDetail(fabric, server), lit: linksOf(server.nics), marked: [server] };
  }
  if (kind === "search") return { content: searchResults(fabric, id) };
  if (kind) throw new Error(`the fabric has no ${id}`);
  return { content: overview() };
}
