// The view of calls and descriptions that wait for a person's approval.

import { empty, h } from "./dom.js";
import { answer, clock, get, intro, marked } from "./frame.js";

let waiting = [];
/** What has been typed, which a redraw must not lose. */
const reasons = new Map();

const decide = (label, id, reason, done, isPrimary) =>
  answer(label, { id: `${label}-${id}`, path: "decide", body: () => ({ id, reason: reason() }), done, isPrimary });

const told = (verb) => (decided) => (decided === "logged" ? `${verb}. The caller is away, and is told when it returns.` : `${verb}.`);

function call(item) {
  const facts = {
    "Asked by": item.sender,
    "For the user": item.principal,
    "In a task of": item.originator,
    Task: item.task,
    "On the authority of": item.root,
    "Would run at": item.receiver,
    Needs: item.needs.join("; and "),
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  const reason = h("input.why", {
    id: `reason-${item.id}`,
    placeholder: "A reason, if you deny it",
    "aria-label": "Your reason for denying it",
    value: reasons.get(item.id),
    oninput: () => reasons.set(item.id, reason.value),
  });
  return h(
    "section.card",
    h("div.line", h("h3.name.grow", item.capability), h("span.quiet.small", "asked at ", clock(item.asked), ", open until ", clock(item.expires))),
    h(
      "div.stack",
      h("div.text.arguments", item.arguments.map((line) => h("div", line))),
      h("dl.asker", known.map(([term, value]) => [h("dt", term), h("dd", value)])),
    ),
    h("div.line", reason, h("div.buttons", decide("Deny", item.id, () => reason.value, told("Denied")), decide("Approve", item.id, () => null, told("Approved"), true))),
  );
}

function description(item) {
  return h(
    "section.card",
    h("div.line", h("h3.name.grow", item.capability), item.diff && h("span.badge.warn", "changed"), item.findings.length > 0 && h("span.badge.bad", "has findings")),
    h(
      "div.stack",
      h("p.quiet", "Described by ", h("bdi", item.peer), ". No model is shown it until you approve."),
      item.diff && [h("p.small", "What has changed"), marked(item.diff)],
      h("p.small", "What a model would get"),
      marked(item.review),
    ),
    h(
      "div.line",
      h("span.grow"),
      h("div.buttons", decide("Dismiss", item.id, () => "", "It stays withheld."), decide("Approve", item.id, () => null, "Models get this description from now on.", true)),
    ),
  );
}

function draw(items) {
  if (!items.length) return empty("Nothing waits for your approval", "A call appears here when its grant names you as an approver, and its caller asks.");
  const [calls, descriptions] = ["call", "description"].map((kind) => items.filter((item) => item.kind === kind));
  return [
    calls.length > 0 && [intro("Calls", "These have not run. A yes lets exactly this call through, once."), calls.map(call)],
    descriptions.length > 0 && [intro("Descriptions of tools", "These have changed since they were first used, or have findings."), descriptions.map(description)],
  ];
}

export async function pollApprovals() {
  waiting = await get("approvals");
}

export const approvals = { label: "Approvals", count: () => waiting.length, data: () => waiting, draw };
