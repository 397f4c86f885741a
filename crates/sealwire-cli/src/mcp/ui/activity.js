// What is going on: calls that wait for a person, open conversations, and recent calls.

import { empty, h, notice, table, working } from "./dom.js";
import { answer, clock, intro, prose } from "./frame.js";
import { badges } from "./labels.js";

function confirmation(call) {
  const button = (label, path, done, isPrimary) => answer(label, { id: `${path}-${call.id}`, path, body: () => call.id, done, isPrimary });
  const lines = call.arguments.length ? call.arguments : ["(no arguments)"];
  return h(
    "section.card",
    h(
      "div.line",
      h("h3.name.grow", call.name),
      h("span.quiet.small", "for ", h("bdi", call.principal), ", from ", h("bdi", call.client), ", at ", clock(call.asked)),
    ),
    h("div.stack", h("div.text.arguments", lines.map((line) => h("div", line))), h("p.quiet", prose(call.reason))),
    h(
      "div.line",
      call.answer === true && h("span.badge.good", "allowed"),
      call.answer === false && h("span.badge.bad", "declined"),
      h("span.quiet.small.grow", call.answer ? "Tell the model to make the call again, by " : "Open until ", clock(call.expires)),
      h(
        "div.buttons",
        call.answer !== false && button("Decline", "decline", "Declined."),
        call.answer !== true && button("Allow once", "confirm", "Allowed. It runs when the model makes the call again.", true),
      ),
    ),
  );
}

export function drawConfirmations(calls) {
  if (!calls.length) return empty("No call is waiting", "A call that needs your yes appears here when its client cannot ask you itself.");
  const words = "These have not run. A yes lets the same conversation make exactly this call, once.";
  return [intro("Waiting for you", words), calls.map(confirmation)];
}

const labelled = (title, details, labels, button) =>
  h("div.line.history", h("div.grow", h("h3.name", title), h("p.quiet.small", details)), h("span.line", badges(labels)), h("div.buttons", button));

function conversation({ id, client, principal, began, done, last_call }) {
  const last = last_call ? ["last called ", h("bdi", last_call[1]), " at ", clock(last_call[0])] : "no calls yet";
  const reset = answer("This one is new", { id: `reset-${id}`, path: "reset", body: () => id, done: "That conversation begins with no labels." });
  return labelled(client, [h("bdi", principal), ", since ", clock(began), "; ", last], done, reset);
}

function inheritance([principal, labels]) {
  const forget = answer("Forget them", { id: `forget-${principal}`, path: "forget", body: () => principal, done: "New connections no longer inherit those." });
  return labelled(principal, "Each new connection begins with these", labels, forget);
}

export function drawConversations([open, byPrincipal]) {
  const ended = Object.entries(byPrincipal);
  if (!open.length && !ended.length) return empty("No conversation is open", "Each client's connection appears here, with the labels of what it has done.");
  return [
    open.length > 0 && [
      intro("Open conversations", "A connection may resume an earlier conversation, so it inherits their labels until you say that it is new."),
      h("section.card.open", open.map(conversation)),
    ],
    ended.length > 0 && [
      intro("Ended conversations", "Forget their labels if you will not resume any of them."),
      h("section.card.ended", ended.map(inheritance)),
    ],
  ];
}

function result({ decision, outcome }) {
  if (decision === "granted" || decision === "confirmed") {
    const words = { done: "ran", failed: "stopped by its host" }[outcome] ?? outcome ?? "not ended";
    return h(`span.badge.${outcome === "done" ? "good" : "warn"}`, decision === "confirmed" ? `confirmed, ${words}` : words);
  }
  const asked = { confirmation_asked: "asked in a form", cannot_confirm: "needed a yes" }[decision];
  return h(asked ? "span.badge.warn" : "span.badge.bad", asked ?? decision.replaceAll("_", " "));
}

export function drawCalls(recent) {
  if (!recent) return working("Reading the log");
  const { calls, marks } = recent;
  if (!calls.length) return empty("No recent calls", "Calls appear here as they are logged.");
  const row = (call) => h("tr", h("td.time", clock(call.time)), h("td.name", call.name), h("td", h("bdi", call.principal)), h("td", result(call)));
  return [
    intro("Recent calls", prose("Newest first, without their arguments. `sealwire audit ui` has the whole log.")),
    marks.map(([time, mark]) => notice("warn", "At ", clock(time), ", ", mark)),
    h("section.card.calls", table(["Time", "Call", "For", "Result"], calls.map(row))),
  ];
}
