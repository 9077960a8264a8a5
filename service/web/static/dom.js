// Elements are built, never parsed, so a finding's name can only ever be text.

export const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null) node.setAttribute(name, value);
  }
  return show(node, ...children);
}

/** Replace a node's children. Lists are flattened, and what is false, null or "" is skipped. */
export function show(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

/** As `show`, but the same words stay as they are: they keep the focus, and are not read out again. */
export function redraw(node, ...children) {
  const drawn = html("div", {}, children);
  if (drawn.textContent !== node.textContent) show(node, [...drawn.childNodes]);
}

export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const notice = (kind, ...children) => html("p", { class: `notice ${kind}` }, children);

export const card = (title, ...children) =>
  html("section", { class: "card" }, html("h2", {}, title), children);

export const fine = (...children) => html("p", { class: "fine" }, children);

export const empty = (words) => html("p", { class: "empty" }, words);

export const bar = (kind, from, width) =>
  html("span", { class: `bar ${kind}`, style: `left:${100 * from}%;width:${100 * width}%` });

export const track = (...bars) => html("span", { class: "track", "aria-hidden": true }, bars);

export const measure = (kind, text, ...bars) =>
  html("span", { class: `measure ${kind}` }, track(bars), html("span", {}, text));

export function table(kind, headings, rows) {
  const line = ([first, ...rest]) =>
    html(
      "tr",
      {},
      html("th", { scope: "row" }, first),
      rest.map((cell, index) => html("td", { "data-title": headings[index + 1] }, cell)),
    );
  return html(
    "table",
    { class: kind },
    html(
      "thead",
      {},
      html(
        "tr",
        {},
        headings.map((each) => html("th", { scope: "col" }, each)),
      ),
    ),
    html("tbody", {}, rows.map(line)),
  );
}

export const failure = (error, retry) =>
  notice("error", error.message, " ", html("button", { click: retry }, "Try again"));

/** The first click or key press may move the page, and its repeat must not land on a neighbour. */
export function ignoreRepeats() {
  let first;
  const ignore = (event) => {
    event.preventDefault();
    event.stopPropagation();
  };
  const guard = (event) => {
    if (event.detail > 1 && event.target !== first) ignore(event);
    else if (event.type === "mousedown") first = event.target;
  };
  for (const type of ["mousedown", "click"]) addEventListener(type, guard, true);
  addEventListener("keydown", (e) => e.repeat && e.key === "Enter" && ignore(e), true);
}
