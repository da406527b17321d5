// The panel for whatever is selected: fetching it, and saying which links it lights up.

import { get } from "./daemon.js";
import { html, note } from "./dom.js";
import { jobDetail } from "./job.js";
import { nodeDetail } from "./links.js";
import { selected } from "./selection.js";
import { linkDetail } from "./timeline.js";

const EXPLAIN_EVERY_MS = 10_000;

let explained = {};

// An explanation can take seconds, so the panel does not wait for it.
function explanationOf(job, revision, onArrival) {
  if (explained.job !== job) explained = { job };
  const mine = explained;
  const outdated = mine.revision !== revision || Date.now() - mine.at > EXPLAIN_EVERY_MS;
  if (outdated && !mine.asking) {
    Object.assign(mine, { asking: true, revision });
    get("explanation", { name: job })
      .catch((error) => ({ error: error.message }))
      .then((answer) => {
        Object.assign(mine, { answer, at: Date.now(), asking: false });
        onArrival();
      });
  }
  return mine.answer;
}

const overview = [
  ["a job", " for its paths, and for what holds it up;"],
  ["a link", " for who sends over it, and when;"],
  ["a switch or host", " for its ports."],
];

// Returns the panel's content, and the set of links to light up, if any.
export async function detailOf(fabric, live, redraw) {
  const { kind, id } = selected();
  if (kind === "job") {
    const detail = await get("job", { name: id });
    const explanation = explanationOf(id, live.decisions[0]?.at_unix_s, redraw);
    const own = detail.hosts.flatMap((host) => fabric.nodes.get(host)?.links.map((link) => link.index) ?? []);
    return [jobDetail(fabric, live, detail, explanation), new Set([...detail.links, ...own])];
  }
  if (kind === "link" && fabric.linksById.has(id)) {
    const link = fabric.linksById.get(id);
    return [linkDetail(fabric, live, link, await get(`link/${link.index}`)), new Set([link.index])];
  }
  if (kind === "node" && fabric.nodes.has(id)) {
    const node = fabric.nodes.get(id);
    return [nodeDetail(fabric, node), new Set(node.links.map((link) => link.index))];
  }
  if (kind) throw new Error(`the fabric has no ${id}`);
  return [[
    html("h2", null, "Select"),
    html("ul", { class: "hints" }, overview.map(([what, why]) =>
      html("li", null, html("b", null, what), why))),
    note(html("kbd", null, "/"), " searches, and ", html("kbd", null, "Esc"), " clears the selection."),
  ], null];
}
