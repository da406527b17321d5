// The search box, which is also the keyboard's way to any switch or host, and its results.

import { html, note, show } from "./dom.js";
import { find, meant } from "./find.js";
import { whole } from "./format.js";
import { jobList } from "./jobs.js";
import { hrefOf, name } from "./selection.js";

const SUGGESTIONS = 12;
const RESULTS = 40;

// `fabric` returns the fabric, once there is one. `go` selects the fragment that it is given.
export function connectSearch(form, fabric, go) {
  const input = form.querySelector("input");
  const matches = () => (fabric() && input.value.trim() ? find(fabric(), input.value.trim()) : []);
  input.addEventListener("input", () => {
    show(input.list, matches().slice(0, SUGGESTIONS).map((match) =>
      html("option", { value: match.name }, [match.what, match.address].filter(Boolean).join(" "))));
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const typed = input.value.trim();
    if (typed) go(meant(matches())?.href ?? hrefOf("search", typed));
    input.value = "";
  });
  addEventListener("keydown", (event) => {
    if (event.key === "/" && !event.target.matches("input")) {
      event.preventDefault();
      input.focus();
    }
  });
}

export function searchResults(fabric, typed) {
  const matches = find(fabric, typed);
  const row = (match) => html("li", null,
    html("span", null, html("a", { href: match.href }, name(match.name)),
      html("span", { class: "tag" }, match.what), match.address && html("small", null, " ", match.address)),
    match.what !== "job" && html("span", null, jobList(fabric.jobsOn(match.hosts))));
  return [
    html("h2", null, matches.length ? "Matches for " : "Nothing matches ", "“", name(typed), "”"),
    matches.length
      ? html("ul", { class: "rows scroll" }, matches.slice(0, RESULTS).map(row))
      : note("Search takes a running job, a server, a host, a switch, an address, or the two ends of a link."),
    matches.length > RESULTS && note(`The closest ${RESULTS} of ${whole(matches.length)}.`),
  ];
}
