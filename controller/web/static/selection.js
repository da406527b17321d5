// What is selected lives in the URL's fragment, so the back button and shared links work.

import { html } from "./dom.js";

// The history's span stays as it is, whatever is selected next.
export const hrefOf = (kind, id, at, span = selected().span) =>
  `#${new URLSearchParams({ ...(kind && { [kind]: id }), ...(at && { at }), ...(span && { span }) })}`;

// A link goes by one end's name and port, which outlast a reordering of the fabric file.
export const linkId = (link) => `${link.a}:${link.aPort}`;

// `at` is a time in the past, in Unix seconds, and `span` is the history's, in seconds.
export function selected(fragment = location.hash) {
  const keys = new URLSearchParams(fragment.slice(1));
  const [kind, id] = [...keys].find(([key]) => key !== "at" && key !== "span") ?? [];
  return { kind, id, at: Number(keys.get("at")) || undefined, span: Number(keys.get("span")) || undefined };
}

// Isolated, so that a name written right to left does not reorder the words around it.
export const name = (text) => html("bdi", null, text);

export const toJob = (job) => html("a", { href: hrefOf("job", job) }, name(job));
export const toNode = (node) => html("a", { href: hrefOf("node", node) }, name(node));
export const toServer = (server) => html("a", { href: hrefOf("server", server) }, name(server));
export const toLink = (link, ...label) =>
  html("a", { href: hrefOf("link", linkId(link)) },
    label.length ? label : [name(link.a), " – ", name(link.b)]);
