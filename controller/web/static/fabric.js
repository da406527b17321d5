// The fabric as the daemon sent it, and what the latest reading says of its links.

import { linkId } from "./selection.js";

export class Fabric {
  constructor({ term, switches, hosts, links }) {
    this.term = term;
    this.switches = switches.map(([name, height]) => ({ name, height, links: [] }));
    this.hosts = hosts.map(([name, address]) => ({ name, address, height: 0, links: [] }));
    this.nodes = new Map([...this.switches, ...this.hosts].map((node) => [node.name, node]));
    this.links = links.map(([a, aPort, b, bPort, rateBps], index) =>
      ({ index, a, aPort, b, bPort, rateBps }));
    this.linksById = new Map(this.links.map((link) => [linkId(link), link]));
    for (const link of this.links) {
      this.nodes.get(link.a).links.push(link);
      this.nodes.get(link.b).links.push(link);
    }
  }

  // Link i is channel 2i forwards and 2i + 1 backwards.
  channel(index) {
    const link = this.links[index >> 1];
    return index % 2 ? { link, src: link.b, dst: link.a } : { link, src: link.a, dst: link.b };
  }

  farEnd(link, node) {
    return this.nodes.get(link.a === node.name ? link.b : link.a);
  }

  read(live) {
    this.away = new Set(live.away);
    this.unseen = new Set(live.unseen);
    this.drainedHosts = new Set(live.drained_hosts);
    for (const link of this.links) {
      link.percents = live.percents.slice(2 * link.index, 2 * link.index + 2);
      link.percent = link.percents.every((each) => each === null) ? null : Math.max(...link.percents);
      link.fault = link.why = link.usableBps = null;
    }
    for (const [index, fault, why] of live.faults) Object.assign(this.links[index], { fault, why });
    for (const link of this.links) {
      link.unknown = !link.fault && (this.unseen.has(link.a) || this.unseen.has(link.b));
    }
    for (const [index, bps] of live.slow) this.links[index].usableBps = bps;
  }
}

export const levelOf = (percent) =>
  (percent === null ? "unknown" : `level-${[0, 25, 60, 85].filter((top) => percent > top).length}`);

export function stateOf(link) {
  if (link.fault) return link.fault === "drained" ? "drained" : "down";
  if (link.unknown) return "unknown";
  return link.usableBps ? "slow" : levelOf(link.percent);
}
