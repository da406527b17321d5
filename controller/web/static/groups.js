// Hosts as operators group them: NICs into servers, and servers under the edge switches they share.

const byName = new Intl.Collator("en", { numeric: true }).compare;

// A machine is a server with its NICs on the back end, or any other host alone.
function machinesOf(fabric) {
  return fabric.hosts.flatMap((host) => {
    if (host.rail > 0) return [];
    const [server, nics] = host.rail === 0 ? [host.server, host.server.rails] : [null, [host]];
    const ports = nics.flatMap((nic) => nic.links.map((link) => ({ nic, link, edge: fabric.farEnd(link, nic) })));
    return [{ server, ports }];
  });
}

// Machines that share an edge switch, directly or through others, end up in one list.
function cluster(machines) {
  const parents = new Map();
  const rootOf = (edge) => {
    while (parents.has(edge)) edge = parents.get(edge);
    return edge;
  };
  for (const { ports } of machines) {
    const [root, ...others] = new Set(ports.map((port) => rootOf(port.edge)));
    for (const other of others) parents.set(other, root);
  }
  return [...Map.groupBy(machines, (machine) => rootOf(machine.ports[0].edge)).values()];
}

// Where each port of a server goes to a switch of its own, a column is a switch, so that a missing
// NIC leaves a gap. Otherwise a column is the port's place in its machine.
function groupOf(machines) {
  const widest = machines.reduce((a, b) => (b.ports.length > a.ports.length ? b : a));
  const edges = [...new Set([widest, ...machines].flatMap((machine) => machine.ports.map((port) => port.edge)))];
  const columns = widest.ports.length;
  const isByEdge = edges.length === columns &&
    machines.every(({ ports }) => new Set(ports.map((port) => port.edge)).size === ports.length);
  for (const { ports } of machines) {
    ports.forEach((port, index) => Object.assign(port, { column: isByEdge ? edges.indexOf(port.edge) : index }));
  }
  return { machines, edges, columns, rails: widest.ports.map((port) => port.nic.rail) };
}

// Each group has its `edges`, its `machines`, and the rail of each of its `columns`.
export const groupsOf = (fabric) =>
  cluster(machinesOf(fabric)).map(groupOf).sort((a, b) => byName(a.edges[0].name, b.edges[0].name));
