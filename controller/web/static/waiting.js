// What a controller whose switches have not connected is waiting for, and what to do about it.

import { html } from "./dom.js";
import { count, whole } from "./format.js";
import { toNode } from "./selection.js";
import { speaksOpenFlow } from "./ways.js";

const NAMED = 8;

const code = (text) => html("code", null, text);

// A switch cannot dial "any address", so it is given the name by which this page was reached.
function target({ openflow, openflow_tls: hasTls }) {
  return `${hasTls ? "ssl" : "tcp"}:${openflow.replace(/^(0\.0\.0\.0|\[::\])(?=:)/, () => location.hostname)}`;
}

export function waiting(fabric, live) {
  const { awaited } = fabric;
  if (!awaited.length) return null;
  const { listening } = live;
  const isAll = awaited.length === fabric.switches.length;
  const first = fabric.nodes.get(awaited[0]);
  const which = isAll
    ? count(awaited.length, "switch")
    : `${whole(awaited.length)} of ${count(fabric.switches.length, "switch")}`;
  const names = [
    awaited.slice(0, NAMED).map((name, index) => [index > 0 && ", ", toNode(name)]),
    awaited.length > NAMED && ` and ${whole(awaited.length - NAMED)} more`,
  ];
  if (!speaksOpenFlow(live)) {
    return [
      html("h2", null, `Waiting for BGP sessions with ${which}`),
      html("p", null, "These hash all their traffic, as they would without Hocket: ", names, ". ",
        code("hocket bgp-config"), " prints the lines that each needs."),
    ];
  }
  return [
    html("h2", null, `Waiting for ${which} to connect to `, code(listening.openflow)),
    html("p", null,
      "Not yet heard from: ",
      names,
      ". Each must speak OpenFlow 1.3, with the datapath id that the fabric file gives it. For ",
      toNode(first.name), ", on Open vSwitch:"),
    html("pre", null,
      `ovs-vsctl set Bridge br0 protocols=OpenFlow13 other_config:datapath-id=${first.dpid}\n`,
      `ovs-vsctl set-controller br0 ${target(listening)}`),
    listening.openflow_loopback && html("p", null,
      "Only this machine can reach that address. For other switches, serve with ",
      code("--openflow"), " and an address that they can reach."),
    isAll && html("p", null,
      "With no switches at hand, ", code("hocket demo --live"), " shows this page on an emulated fabric. ",
      "If yours are routers that Hocket should leave alone, serve with ", code("--forwarding observe"), "."),
  ];
}
