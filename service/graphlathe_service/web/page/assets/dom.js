// Making elements. Names come from the model, so all text goes in as text and never as HTML.

export const byId = (id) => document.getElementById(id);

/** Children that are false, null or undefined are left out. */
export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return parent;
}

export function element(tag, { dataset, ...properties }, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  Object.assign(made.dataset, dataset);
  return fill(made, children);
}

export const button = (label, onclick, className = "") => element("button", { type: "button", className, onclick }, label);

export function list(lines) {
  const items = lines.filter(Boolean).map((line) => element("li", {}, line));
  return items.length > 0 && element("ul", {}, items);
}

export function table(headings, rows) {
  const row = (tag, cells) => element("tr", {}, cells.map((cell) => element(tag, {}, cell)));
  return element("table", {}, row("th", headings), rows.map((cells) => row("td", cells)));
}

/** Each entry is a label, a value and perhaps a class. */
export function cards(entries) {
  const card = ([label, value, className = ""]) => element("div", {}, label, element("b", { className }, value));
  return element("div", { className: "cards" }, entries.filter(Boolean).map(card));
}

export const folded = (summary, ...children) => element("details", {}, element("summary", {}, summary), children);

/** The first click of a double click may move the page, so the second one would hit something else. */
export function ignoreSecondClicksAfter(...buttons) {
  let isArmed = false;
  for (const type of ["mousedown", "click"]) {
    const guard = (event) => {
      if (event.detail < 2) isArmed = buttons.includes(event.target);
      else if (isArmed) {
        event.preventDefault();
        event.stopPropagation();
      }
    };
    document.addEventListener(type, guard, { capture: true });
  }
}
