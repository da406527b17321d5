// Matching typed text against jobs, servers, switches, hosts, addresses and links.

import { portOf } from "./fabric.js";
import { hrefOf, linkId } from "./selection.js";

const [EXACT, OTHER_CASE, BEGINNING, PART] = [0, 1, 2, 3];
// Logs write "a:1 - b:2", findings write "a > b", and this page writes "a – b" and "a › b".
const BETWEEN_ENDS = /\s*(?:<?->|[–—›>,])\s*|\s+(?:-|to)\s+|\s+/;

const byName = new Intl.Collator("en", { numeric: true }).compare;

function closeness(word, typed) {
  if (word === typed) return EXACT;
  const at = word.toLowerCase().indexOf(typed.toLowerCase());
  if (at < 0) return Infinity;
  if (at > 0) return PART;
  return word.length === typed.length ? OTHER_CASE : BEGINNING;
}

function* named(fabric, typed, endedRuns) {
  for (const { job, until } of endedRuns.filter((run) => !fabric.hostsOf.has(run.job))) {
    yield { rank: closeness(job, typed), what: "ended job", name: job, href: hrefOf("job", job), until };
  }
  for (const [name, hosts] of fabric.hostsOf) {
    yield { rank: closeness(name, typed), what: "job", name, href: hrefOf("job", name), hosts };
  }
  for (const { name, nics } of fabric.servers.values()) {
    yield { rank: closeness(name, typed), what: "server", name, href: hrefOf("server", name), hosts: nics };
  }
  // An address may be pasted with its prefix length or with a port.
  const address = /^(\d+\.[\d.]*)(?:[/:]\d+)?$/.exec(typed)?.[1];
  for (const node of fabric.nodes.values()) {
    const ranks = [
      closeness(node.name, typed),
      ...(address ? node.addresses.map((each) => closeness(each, address)) : []),
      node.dpid === typed.toLowerCase() ? EXACT : Infinity,
    ];
    const rank = Math.min(...ranks);
    if (rank === Infinity) continue;
    const [what, hosts] = node.height ? ["switch", []] : ["host", [node]];
    yield { rank, what, name: node.name, href: hrefOf("node", node.name), hosts, address: address && node.addresses[0] };
  }
}

// The links at a node, or at one port of it, as in "e0-0" and "e0-0:3".
function linksAt(fabric, end) {
  const [, name, port] = /^(.+):(\d+)$/.exec(end) ?? [];
  const called = (text) => [...fabric.nodes.values()].filter((node) => closeness(node.name, text) <= OTHER_CASE);
  const atPort = (node) => node.links.filter((link) => portOf(link, node) === Number(port));
  return [...called(end).flatMap((node) => node.links), ...(name ? called(name).flatMap(atPort) : [])];
}

function links(fabric, typed) {
  const ends = typed.replace(/^link\s+/i, "").split(BETWEEN_ENDS);
  const isPort = ends.length === 1 && /:\d+$/.test(typed) && !fabric.nodes.has(typed);
  if (!isPort && (ends.length !== 2 || ends[0] === ends[1])) return [];
  const [near, far = near] = ends.map((end) => linksAt(fabric, end));
  return near.filter((link) => far.includes(link)).map((link) => ({
    rank: OTHER_CASE,
    what: "link",
    name: `${link.a}:${link.aPort} – ${link.b}:${link.bPort}`,
    href: hrefOf("link", linkId(link)),
    hosts: [fabric.hostOn(link) ?? []].flat(),
  }));
}

// All that the text may mean, the closest first. `hosts` tell which jobs a match belongs to.
export function find(fabric, typed, endedRuns = []) {
  return [...named(fabric, typed, endedRuns), ...links(fabric, typed)]
    .filter((match) => match.rank < Infinity)
    .sort((a, b) => a.rank - b.rank || byName(a.name, b.name));
}

export const isExact = (match) => match.rank <= OTHER_CASE;

// The one match that was clearly meant. Where there is none, the user is shown the choice.
export function meant(matches) {
  const [best, next] = matches;
  return !next || (isExact(best) && best.rank < next.rank) ? best : undefined;
}
