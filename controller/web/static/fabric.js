// The fabric as the daemon sent it, and what the latest reading says of its links and jobs.

import { linkId } from "./selection.js";
import { speaksOpenFlow } from "./ways.js";

export class Fabric {
  constructor({ term, switches, hosts, servers, links, switch_addresses: switchAddresses }) {
    this.term = term;
    this.switches = switches.map(([name, height, dpid]) => ({ name, height, dpid, addresses: [], links: [] }));
    this.hosts = hosts.map(([name, addresses, role]) => ({ name, addresses, role, height: 0, links: [] }));
    this.nodes = new Map([...this.switches, ...this.hosts].map((node) => [node.name, node]));
    for (const [address, name] of switchAddresses) this.nodes.get(name).addresses.push(address);
    this.servers = new Map(servers.map((server) => [server.name, this.#server(server)]));
    this.links = links.map(([a, aPort, b, bPort, rateBps], index) =>
      ({ index, a, aPort, b, bPort, rateBps }));
    this.linksById = new Map(this.links.map((link) => [linkId(link), link]));
    for (const link of this.links) {
      this.nodes.get(link.a).links.push(link);
      this.nodes.get(link.b).links.push(link);
    }
    this.place([]);
  }

  // `rails` are the server's NICs on the back end. Each NIC learns its server and its rail.
  #server({ name, nics, rails, gpus, gpu_type: gpuType }) {
    const hosts = (names) => names.map((each) => this.nodes.get(each));
    const server = { name, nics: hosts(nics), rails: hosts(rails), gpus, gpuType };
    for (const nic of server.nics) nic.server = server;
    server.rails.forEach((nic, rail) => Object.assign(nic, { rail }));
    return server;
  }

  // Link i is channel 2i forwards and 2i + 1 backwards.
  channel(index) {
    const link = this.links[index >> 1];
    return index % 2 ? { link, src: link.b, dst: link.a } : { link, src: link.a, dst: link.b };
  }

  farEnd(link, node) {
    return this.nodes.get(link.a === node.name ? link.b : link.a);
  }

  // The host at one end of a link, if there is one.
  hostOn(link) {
    return [this.nodes.get(link.a), this.nodes.get(link.b)].find((node) => !node.height);
  }

  jobsOn(hosts) {
    return [...new Set(hosts.flatMap((host) => host.jobs))];
  }

  // `jobs` has the name and the hosts' names of every running job.
  place(jobs) {
    this.hostsOf = new Map(jobs.map(([job, hosts]) =>
      [job, hosts.flatMap((host) => this.nodes.get(host) ?? [])]));
    for (const host of this.hosts) host.jobs = [];
    for (const [job, hosts] of this.hostsOf) {
      for (const host of hosts) host.jobs.push(job);
    }
  }

  read(live) {
    this.away = new Set(live.away);
    // Only OpenFlow switches report their ports. One without a BGP session routes as it always did.
    this.unseen = new Set(speaksOpenFlow(live) ? live.unseen : live.away);
    this.drained = new Set([...live.drained_hosts, ...live.drained_switches]);
    // A switch that has never connected is awaited. One that has, and has gone, is lost.
    this.awaited = live.away.filter((name) => this.unseen.has(name) && !this.drained.has(name));
    this.lost = live.away.filter((name) => !this.unseen.has(name) && !this.drained.has(name));
    for (const link of this.links) {
      link.percents = live.percents.slice(2 * link.index, 2 * link.index + 2);
      link.percent = link.percents.every((each) => each === null) ? null : Math.max(...link.percents);
      link.fault = link.why = link.since = link.usableBps = link.blame = null;
    }
    for (const [index, fault, why, since] of live.faults) {
      Object.assign(this.links[index], { fault, why, since });
    }
    for (const link of this.links) {
      link.unknown = speaksOpenFlow(live) && !link.fault && (this.unseen.has(link.a) || this.unseen.has(link.b));
    }
    for (const [index, bps] of live.slow) this.links[index].usableBps = bps;
    for (const [index, blame] of live.blamed_links) this.links[index].blame = blame;
    this.blamed = new Set(live.blamed_hosts);
  }
}

export const portOf = (link, node) => (link.a === node.name ? link.aPort : link.bPort);

export const levelOf = (percent) =>
  (percent === null ? "unknown" : `level-${[0, 25, 60, 85].filter((top) => percent > top).length}`);

export const isOutByChoice = (fault) => fault === "drained" || fault === "healed";

export function stateOf(link) {
  if (link.fault) return isOutByChoice(link.fault) ? link.fault : "down";
  if (link.blame && !link.usableBps) return "faulty";
  if (link.unknown) return "unknown";
  return link.usableBps ? "slow" : levelOf(link.percent);
}
