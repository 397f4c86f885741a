// Builds elements. Every string goes through `h`, which makes text of it and never markup.

/** Controls, invisible characters, odd spaces, and marks that are piled up or have no base. */
const UNSEEN = /((?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]|(?<=^|\p{M}{3})\p{M})/u;

const escape = (character) => `\\u{${character.codePointAt(0).toString(16)}}`;

/** For an attribute, which can hold no elements. */
export const visible = (text) => text.replace(new RegExp(UNSEEN, "gu"), escape);

function nodes(child) {
  if (child instanceof Node) return [child];
  if (child === null || child === undefined || child === false) return [];
  const parts = String(child).split(UNSEEN);
  return parts.map((part, index) => (index % 2 ? h("mark.escape", escape(part)) : part));
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).flatMap(nodes));
  return element;
}

/** `h("a.quiet", { href }, "text")`. The attributes are optional. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value === null || value === undefined || value === false) continue;
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, name === "title" ? visible(value) : value);
  }
  return fill(element, children);
}

export const notice = (tone, ...text) => h(`p.notice.${tone}`, text);

export const empty = (title, ...text) => h("div.empty", h("h2", title), h("p", text));

export const working = (what, fraction) =>
  h("div.empty", { role: "status" }, h("p", what), h("progress", { value: fraction }));

/** Leaves out the facts that have no value. */
export function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value);
  return h("dl.facts", known.map(([term, value]) => [h("dt", term), h("dd", value)]));
}

export const table = (headings, rows) =>
  h("table", h("thead", h("tr", headings.map((it) => h("th", it)))), h("tbody", rows));
