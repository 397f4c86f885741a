// The forms. Each field is the option of `audit query` that has its name.

import { h } from "./dom.js";
import { address, setting } from "./server.js";

/** Each field's label, and an example if it is typed. */
const FIELDS = {
  task: ["Task", "name or UUID"],
  sender: ["Sender", "anyone"],
  receiver: ["Receiver", "anyone"],
  capability: ["Capability", "files.*"],
  verdict: ["Verdict"],
  since: ["Since (UTC)", "2h, 2027-01-31"],
  until: ["Until (UTC)", "09:30, yesterday"],
  originator: ["Originator", "anyone"],
  principal: ["Principal", "a login"],
  carrier: ["Carrier", "anyone"],
  grant: ["Grant", "a digest"],
  kind: ["Kind"],
  outcome: ["Outcome"],
  direction: ["Direction"],
  where: ["Where", "cents > 10000"],
};

function field(name, value = "") {
  const [label, placeholder] = FIELDS[name];
  const choices = setting.choices[name] && ["", ...(name === "verdict" ? ["refused"] : []), ...setting.choices[name]];
  const option = (word) => h("option", { value: word, selected: word === value }, word || "any");
  const list = placeholder === "anyone" && "names";
  const control = choices
    ? h("select", { name, onchange: ({ target }) => target.form.requestSubmit() }, choices.map(option))
    : h("input", { name, value, placeholder, list, autocomplete: "off", spellcheck: "false" });
  return h(value ? "label.set" : "label", h("span", label), control);
}

/** A form whose fields become the view's parameters. Those of `more` are folded away unless one is set. */
export function form(view, action, parameters, names, more = []) {
  const fields = (all) => all.map((name) => field(name, parameters[name]));
  const folded = h("div.more", { hidden: !more.some((name) => parameters[name]) }, fields(more));
  const onclick = ({ target }) => (target.ariaExpanded = !(folded.hidden = !folded.hidden));
  const element = h(
    "form.filters",
    fields(names),
    h("button.primary", action),
    more.length > 0 && h("button", { type: "button", "aria-expanded": `${!folded.hidden}`, onclick }, "More"),
    [...names, ...more].some((name) => parameters[name]) && h("a.button", { href: address(view) }, "Clear"),
    folded,
    h("datalist", { id: "names" }, setting.names.map((value) => h("option", { value }))),
  );
  const drawn = new FormData(element);
  // A value from a link is exact. A peer may have put spaces or line breaks in it.
  const entered = ([name, value]) => [name, value === drawn.get(name) ? parameters[name] : value.trim()];
  element.onsubmit = (event) => {
    event.preventDefault();
    const to = address(view, Object.fromEntries([...new FormData(element)].map(entered)));
    if (to === location.hash) dispatchEvent(new Event("askagain"));
    else location.hash = to;
  };
  return element;
}
