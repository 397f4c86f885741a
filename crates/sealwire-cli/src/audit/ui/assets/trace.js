// A task as a timeline: who called whom, when, and what came of it.

import { command, count, empty, h, notice, onBehalf, parts, quoted, route, saver, search, table, taskLink, warnings, what, who } from "./elements.js";
import { form } from "./filters.js";
import { ask, changed, setting } from "./server.js";

/** Beyond this a line would be all indentation. */
const DEPTH_MAX = 12;

function tasks(found) {
  const line = (row) => h("tr", h("td.task", taskLink(row)), h("td", onBehalf(row)), h("td", what(row)), h("td.time", row.time));
  if (!found.part.total) return empty("No tasks", "A task appears here with its first request.");
  return [
    h("div.bar", h("span.quiet", `${count(found.part.total, "task")}, the most lately active first`), h("span.grow"), parts(found.part)),
    h("div.card.scroll.list", table(["Task", "Originator", "Last request", "At (UTC)"], found.rows.map(line))),
  ];
}

function timeline({ steps, micros, end, task }) {
  const percent = (span) => `${(100 * span) / (micros || 1)}%`;
  const stretch = (selector, from, to = from) => h(selector, { style: { left: percent(from), width: percent(Math.max(0, to - from)) } });
  const opens = (open) => ({ href: open && changed({ open }) });
  const note = ({ text, open, is_refused }) => h(is_refused ? "a.note.via" : "a.note.quiet", opens(open), text);

  function line(step) {
    const isWell = step.verdict === "admitted" && (step.outcome === "done" || step.kind !== "request");
    const tone = step.is_refused ? "bad" : isWell ? "good" : "warn";
    // Only what is known to have ended gets a bar.
    const hasRun = step.verdict === "admitted" && step.ended !== null;
    return h(
      step.is_refused ? "tr.refused" : "tr",
      { "data-open": step.open },
      h("td.time.quiet", step.offset),
      h(
        "td.call",
        { style: { paddingLeft: `${10 + Math.min(step.depth, DEPTH_MAX) * 14}px` } },
        h("a.step", opens(step.open), route(step), " ", what(step)),
        step.task !== task && h("span.quiet.small", " in task ", h("bdi", step.task_label)),
        step.notes.map(note),
      ),
      h("td.verdict", h(`span.badge.result.${tone}`, step.result)),
      h(
        "td.track",
        h(
          "div",
          stretch("i.transit", step.sent, step.received ?? step.sent),
          hasRun ? stretch(`i.work.${tone}`, step.received, step.ended) : stretch(`i.stop.${tone}`, step.received ?? step.sent),
          step.notes.map((it) => stretch(it.is_refused ? "i.stop.bad" : "i.stop.plain", it.at)),
        ),
      ),
    );
  }
  return table(["Sent", "Call", "Result, and time from arrival to end", h("div.ends", h("span", "0"), h("span", end))], steps.map(line));
}

function describe(found, parameters) {
  const { task, originators, principals, hidden_replies } = found;
  const name = found.name ?? (parameters.task !== task && parameters.task);
  if (!found.part.total) {
    return found.warnings.length
      ? empty("This task cannot be traced", search({ task }, "List its envelopes"))
      : empty("No envelope of this task is in these logs", "A task's name must match exactly, in letter case too.");
  }
  const listed = (all, show) => all.map((it, index) => [index > 0 && ", ", show(it)]);
  const narrowed = (party) => h("a", { href: changed({ originator: party.id, open: null, from: null }) }, who(party));
  const subject = { task, originator: parameters.originator };
  const notes = h("div", { role: "status" });
  const replies = { href: changed({ replies: parameters.replies ? null : "shown", from: null }) };
  return [
    originators.length > 1 && notice("warn", "Several originators are named for this task: ", listed(originators, narrowed)),
    h("h1", "Task", name && [" ", quoted(name)], originators.length === 1 && [" of ", who(originators[0])], principals.length > 0 && [" for ", listed(principals, quoted)]),
    h("p.quiet", h("code", task), ` from ${found.start}, by each node's own clock. Read at ${found.read}.`),
    h("p.totals", found.totals),
    h(
      "div.bar",
      (parameters.replies || hidden_replies > 0) && h("a", replies, parameters.replies ? "Hide replies" : `Show ${count(hidden_replies, "reply", "replies")}`),
      search(subject, "As a table"),
      h("span.grow"),
      saver("Save evidence", `${task}.evidence`, "evidence", subject, notes),
      setting.has_payloads && saver("Save it with payloads", `${task}.evidence`, "evidence", { ...subject, payloads: "yes" }, notes),
      parts(found.part),
    ),
    notes,
    h("div.card.scroll.list.timeline", timeline(found)),
  ];
}

export function trace(parameters, signal) {
  async function results() {
    const found = await ask(parameters.task ? "trace" : "tasks", parameters, signal);
    return [warnings(found.warnings), parameters.task ? describe(found, parameters) : tasks(found), command(found.command)];
  }
  return { form: form("trace", "Trace", parameters, parameters.originator ? ["task", "originator"] : ["task"]), results };
}
