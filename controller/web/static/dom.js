// Building and updating elements. Strings only ever become text nodes or attribute values.

const SVG = "http://www.w3.org/2000/svg";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (value !== null && value !== undefined && value !== false) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child !== null && child !== undefined && child !== false) element.append(child);
  }
  return element;
}

export const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS(SVG, tag), attributes, children);

// Edits what is there in place, so that focus, scrolling and selected text outlast a refresh.
export function show(parent, ...children) {
  adopt(parent, html("div", null, children));
}

function adopt(parent, model) {
  const wanted = [...model.childNodes];
  wanted.forEach((next, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(next);
    else if (present.nodeName !== next.nodeName) present.replaceWith(next);
    else if (!present.isEqualNode(next)) update(present, next);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function update(present, next) {
  if (present.nodeType === Node.TEXT_NODE) {
    present.data = next.data;
    return;
  }
  for (const name of present.getAttributeNames()) {
    if (!next.hasAttribute(name)) present.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (present.getAttribute(name) !== value) present.setAttribute(name, value);
  }
  adopt(present, next);
}

export const note = (...text) => html("p", { class: "note" }, text);

// On a phone, a table in a `.stacks` box puts each cell under its own heading.
export const table = (headings, rows) =>
  html("table", null,
    html("thead", null, html("tr", null, headings.map((text) => html("th", { scope: "col" }, text)))),
    html("tbody", null, rows.map((cells) =>
      html("tr", null, cells.map((cell, index) => html("td", { "data-heading": headings[index] }, cell))))));

// A fact is a term, a value and maybe a class. One that does not apply may be given as false.
export const facts = (list) =>
  html("dl", { class: "facts" }, list.filter(Boolean).map(([term, value, style]) =>
    html("div", { class: style }, html("dt", null, term), html("dd", null, value))));
