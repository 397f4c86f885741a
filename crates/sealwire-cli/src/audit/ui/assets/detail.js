// One envelope: what became of it, and under whose authority it came.

import { facts, fill, h, logName, notice, outcome, quoted, route, search, verdict, who, working } from "./elements.js";
import { address, changed, setting } from "./server.js";
import { VERDICTS, clock, count, isRefusal, micros, number, span, toSecond } from "./words.js";

const aside = document.querySelector("aside");
let latest;

/** `loading` gives the envelope's `row` in one `log`, its `step` in a trace, or both. */
export async function showDetail(loading, explain) {
  latest = loading;
  aside.hidden = !loading;
  if (!loading) return void fill(aside);
  const close = h("a.button.close", { href: changed({ open: null }), "aria-label": "Close" }, "✕");
  fill(aside, close, working("Checking its proof"));
  const content = await loading.then(describe, explain);
  if (latest === loading) fill(aside, close, content);
}

function rule(text) {
  const [, pattern, limits, audience] = text.match(/^(\S+) ?(.*?)(?:(?:, )?at (did:key:\w+))?$/s);
  return h("li", h("code", pattern), audience && [" at ", who(audience)], limits && h("bdi.limits", limits));
}

function grant(link, failure) {
  const isOwn = link.issuer === link.holder;
  return h(
    failure ? "li.failing" : "li",
    h("p", who(link.issuer), isOwn ? " allows itself" : [" allows ", who(link.holder)], link.principal && [", for ", quoted(link.principal), ","], " to call"),
    h("ul.rules", link.rules.map(rule)),
    h(
      "p.quiet.small",
      link.task ? "In one task" : "In any task",
      `, until ${toSecond(link.expires)}. `,
      link.depth ? `May be passed on ${count(link.depth, "time")}. ` : "May not be passed on. ",
      search({ grant: link.digest }, "Its envelopes"),
    ),
    failure && h("p.failure", "Refused here: ", failure),
  );
}

const chain = (title, links, failure = () => null) =>
  links.length > 0 && [h("h3", title), h("ol.chain", links.map((link, index) => grant(link, failure(index))))];

const whole = (identity) => identity && [identity in setting.names && [who(identity), h("br")], h("code.small", identity)];

function sighting(it) {
  const what = it.direction === "out" ? "sent" : verdict(it.verdict);
  const proof = it.is_proven ? h("span.quiet", "proven") : h("span.badge.warn", "not proven");
  const role = it.direction === "out" ? "sent for member " : "given to member ";
  const member = ({ id, key }) => h("div.member", h("span.quiet", role), h("code.small", id), key && [" ", who(key)]);
  return h("li", who(it.node), " ", what, h("span.quiet", ` at position ${it.position}, `), proof, it.members.map(member));
}

function describe({ row, log, step, warnings = [] }) {
  const it = { ...step, ...row };
  const judged = row ?? step.sightings.find((seen) => seen.verdict === step.verdict) ?? {};
  const reason = [it.verdict, judged.field && [" in ", quoted(judged.field)]];
  // Such a link is counted in another chain than the envelope's own.
  const isOwnChain = !["grants", "approvals"].includes(judged.field) || it.verdict === "approval_required";
  const failure = (index) => isRefusal(it.verdict) && isOwnChain && index === judged.link && reason;
  const took = step?.ended && step.received && `, ${span(micros(step.ended) - micros(step.received))} after it arrived`;
  const trace = address("trace", { task: it.task, originator: it.originator, open: it.digest });
  return [
    h("h2", it.kind !== "request" && `${it.kind ?? "Unreadable bytes"} `, it.capability && h("code", it.capability)),
    h("p", route(it)),
    notice(
      isRefusal(it.verdict) ? "bad" : "plain",
      verdict(it.verdict),
      " ",
      VERDICTS[it.verdict] ?? "These logs do not show that it arrived.",
      judged.field && [" Field: ", quoted(judged.field)],
    ),
    step?.is_authentic === false && notice("bad", "Forged: its sender did not sign it."),
    warnings.map((text) => notice("warn", text)),
    row?.task && h("p", h("a.button.primary.to-trace", { href: trace }, "Trace this task")),
    step && [
      chain("Under whose authority", step.grants, failure),
      chain("Approvals", step.approvals),
      chain("Delegated with it", step.delegated.map((links) => links.at(-1))),
      h("h3", "In the logs"),
      h("ul.sightings", step.sightings.map(sighting)),
    ],
    h("h3", "Envelope"),
    facts({
      Outcome: it.outcome && [outcome(it.outcome), took],
      "Given up as": it.loss,
      Sent: it.sent && clock(it.sent),
      Logged: row && `${clock(row.time)} by ${logName(setting.logs[log])}`,
      Deadline: it.deadline && toSecond(it.deadline),
      Task: it.task && search({ task: it.task }, h("code.small", it.task)),
      Originator: whole(it.originator),
      Principal: it.principal && search({ principal: it.principal }, quoted(it.principal)),
      Sender: whole(it.sender),
      Receiver: whole(it.receiver),
      Carrier: it.carrier !== it.sender && whole(it.carrier),
      "Idempotency key": it.key && quoted(it.key),
      Payload: row && (row.payload_bytes === null ? "erased, left out or never stored" : `${number(row.payload_bytes)} bytes`),
      Digest: h("code.small", it.digest),
    }),
  ];
}
