// What the page may say of paths, which depends on how the plan is carried out.

const HASHED_BY_ROUTERS = {
  isExact: false,
  load: "expected",
  through: "Jobs seen through it",
  nobody: "No probed path goes this way.",
  heading: "Paths, as probed",
  noPaths: "Unknown: no probe has shown them.",
  link: "Only flows whose paths probes have shown are drawn.",
  takenOff: "The routers choose the paths, so whose flows were here is not known.",
};

// `isExact` says that a flow takes the very cables of its route.
const WAYS = {
  installed: {
    isExact: true,
    load: "planned",
    through: "Jobs routed through it",
    nobody: "No job is routed this way.",
    heading: "Paths",
    noPaths: "None yet, so the switches hash its traffic.",
    done: "installed",
    drain: "No route uses its links to other switches",
  },
  next_hops: {
    isExact: false,
    load: "expected",
    through: "Jobs routed through it",
    nobody: "No host route leads this way.",
    heading: "Paths",
    noPaths: "It has no host route, so the switches hash its traffic.",
    link: "A switch hashes among a route's next hops, so these shares are means.",
    done: "installed",
    drain: "Host routes keep the jobs off its links to other switches",
  },
  steered: {
    ...HASHED_BY_ROUTERS,
    done: "paths confirmed",
    decisions: "A path is taken only once a sender has found a source port for it.",
    drain: "Senders that Hocket steers avoid its links to other switches",
  },
  observed: {
    ...HASHED_BY_ROUTERS,
    decisions: "These are what Hocket would do. No path is changed.",
    drain: "Traffic still uses it, but plans leave it out",
  },
  hashed: {
    isExact: false,
    load: "expected",
    heading: "Paths",
    noPaths: "Under ECMP, the switches' hashing chooses them.",
    link: "Under ECMP the switches hash, so who sends here is not known.",
    takenOff: "Under ECMP the switches hash, so whose flows were here is not known.",
    done: "installed",
    drain: "No route uses its links to other switches",
  },
  shadow: {
    isExact: true,
    load: "in the plan",
    through: "Jobs through it, in the plan",
    nobody: "The plan sends no job this way.",
    heading: "Planned paths, not installed",
    noPaths: "None yet.",
    link: "In shadow mode this is the plan alone. The switches hash.",
    done: "installed",
    decisions: "These are what Hocket would do. No path is changed.",
    drain: "Plans leave out its links to other switches",
  },
};

export const wayOf = (live) => WAYS[live.paths];
export const speaksOpenFlow = (live) => ["openflow", "hybrid"].includes(live.forwarding);
