// The elements that the audit page's views share. What is said of an envelope comes from the server.

import { fill, h, notice } from "./dom.js";
import { address, ask, changed } from "./server.js";

export * from "./dom.js";

export const number = (value) => value.toLocaleString("en");

export const count = (value, one, many = `${one}s`) => `${number(value)} ${value === 1 ? one : many}`;

export const who = (party) => (party ? h("bdi.who", { title: party.id }, party.name) : h("span.quiet", "unknown"));

/** A forgery must not read as its supposed sender's doing. */
export function route({ sender, receiver, carrier, is_forged }) {
  return [
    is_forged ? [h("span.quiet", "claims "), h("s", who(sender))] : who(sender),
    h("span.quiet", " → "),
    who(receiver),
    carrier && [h("span.via", " via "), who(carrier)],
  ];
}

export const what = ({ kind, capability }) => [
  kind !== "request" && h("span.quiet", `${kind ?? "bytes"} `),
  h(kind === "request" ? "code" : "code.quiet", capability),
];

/** A peer's words. */
export const quoted = (text) => h("bdi.quoted", text);

/** A peer's text of several lines. */
export const block = (text) => h("div.block", text.trimEnd().split("\n").map((line) => h("div", line)));

export const search = (parameters, ...text) => h("a", { href: address("envelopes", parameters) }, text);

export const traceOf = (row, more) => address("trace", { task: row.task, originator: row.originator?.id, ...more });

export const taskLink = (row) => row.task && h("a.clipped", { href: traceOf(row), title: row.task }, h("bdi", row.task_label));

export const onBehalf = (row) => row.originator && [who(row.originator), row.principal && [h("span.quiet", " for "), h("bdi.principal.clipped", row.principal)]];

export function verdict({ verdict, is_refused }) {
  const tone = is_refused ? "bad" : verdict === "admitted" ? "good" : "plain";
  return verdict ? h(`span.badge.${tone}`, verdict) : h("span.quiet", "no receipt");
}

export const outcome = (word) => word && h(word === "done" ? "span" : "span.badge.warn", word);

export const warnings = (texts) => texts.map((text) => notice("warn", text));

/** The command that gives the same answer, with a button that copies it. */
export function command(line) {
  const text = h("code", line);
  async function onclick({ target }) {
    const isCopied = await navigator.clipboard.writeText(line).then(() => true, () => false);
    if (!isCopied) getSelection().selectAllChildren(text);
    fill(target, isCopied ? "Copied" : "Selected");
  }
  return h("div.command", text, h("button", { onclick, "aria-label": "Copy the command" }, "Copy"));
}

/** Saves the server's answer to `question` as `file`, and puts what it says of that in `notes`. */
export function saver(label, file, question, parameters, notes) {
  async function onclick() {
    fill(notes, notice("plain", `Preparing ${file}`));
    try {
      const answer = await ask(question, parameters);
      const href = URL.createObjectURL(new Blob([answer.text], { type: "application/octet-stream" }));
      h("a", { href, download: file }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
      fill(notes, h("div.notice.plain", `Saved as ${file}.`, answer.notes.map((text) => h("div.note", text))));
    } catch (error) {
      fill(notes, notice("bad", `${file} was not saved: ${error.message}`));
    }
  }
  return h("button", { onclick }, label);
}

/** Says which part of a long list is shown, and leads to the others. */
export function parts({ from, size, total, as_of }) {
  const to = (start) => ({ href: changed({ from: start || null, as_of: start ? as_of : null, open: null }) });
  return (total > size || from > 0) && [
    h("span.quiet", `${number(Math.min(from + 1, total))} to ${number(Math.min(from + size, total))} of ${number(total)}`),
    from > 0 && h("a.button.previous", to(Math.max(0, from - size)), "Previous"),
    from + size < total && h("a.button.next", to(from + size), "Next"),
  ];
}

/** Like `fill`, but the focus and each table's sideways scroll stay where they were. */
export function redraw(element, ...children) {
  const key = (it) => it.getAttribute("href") ?? it.textContent;
  const held = element.contains(document.activeElement) && key(document.activeElement);
  const scrolls = [...element.querySelectorAll(".scroll")].map((it) => it.scrollLeft);
  fill(element, children);
  element.querySelectorAll(".scroll").forEach((it, index) => (it.scrollLeft = scrolls[index] ?? 0));
  [...element.querySelectorAll("a, button")].find((it) => key(it) === held)?.focus({ preventScroll: true });
}
