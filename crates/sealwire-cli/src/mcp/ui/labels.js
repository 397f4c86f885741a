// Labels, as badges and as choices.

import { h } from "./dom.js";

const MEANINGS = {
  untrusted: "Reads what others wrote",
  sensitive: "Touches private data",
  external: "Acts on the outside",
  confirm: "Asks you at every call",
};

/** The person's choices, by what was shown. They outlast a redraw, and not a change of the text. */
const choices = new Map();

const split = (labels) => (labels && labels !== "none" ? labels.split(",") : []);

function chosen({ shown, proposal }) {
  if (!choices.has(shown)) choices.set(shown, new Set([...split(proposal.labels), ...(proposal.confirm ? ["confirm"] : [])]));
  return choices.get(shown);
}

export const badges = (labels) => split(labels).map((label) => h(`span.badge.${label}`, { title: MEANINGS[label] }, label));

export const legend = () =>
  h("p.line.small", Object.entries(MEANINGS).map(([label, meaning]) => h("span", h(`span.badge.${label}`, label), " ", meaning)));

export function chooser(item) {
  if (item.kind === "instructions") return h("span.quiet.small", "needs no labels");
  const set = chosen(item);
  const choice = ([label, title]) => {
    const onchange = ({ target }) => void (target.checked ? set.add(label) : set.delete(label));
    const box = h("input", { type: "checkbox", id: `${label}-${item.shown}`, checked: set.has(label), onchange });
    return h(`label.choice.${label}`, { title }, box, label);
  };
  return h("div.choices", { role: "group", "aria-label": `Labels of ${item.name}` }, Object.entries(MEANINGS).map(choice));
}

/** What the server is sent for a yes. */
export function yesTo(item) {
  const set = chosen(item);
  const labels = [...set].filter((label) => label !== "confirm").join(",") || "none";
  return { shown: item.shown, labels: item.kind === "instructions" ? item.proposal.labels : labels, confirm: set.has("confirm") };
}
