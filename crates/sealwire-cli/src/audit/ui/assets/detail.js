// One envelope: what became of it, and under whose authority it came.

import { block, command, facts, fill, h, notice, number, outcome, quoted, route, search, traceOf, verdict, warnings, what, who, working } from "./elements.js";
import { changed, setting } from "./server.js";

const aside = document.querySelector("aside");
let latest;

/** `loading` gives the server's answer. Without it, the panel closes. */
export async function showDetail(loading, explain) {
  latest = loading;
  aside.hidden = !loading;
  if (!loading) return void fill(aside);
  const content = h("div", working("Checking its proof"));
  fill(aside, h("a.button.close", { href: changed({ open: null }), "aria-label": "Close" }, "✕"), content).focus();
  const described = await loading.then(describe, explain);
  if (latest === loading) fill(content, described);
}

function grant({ issuer, holder, principal, rules, validity, digest, failing }) {
  const isOwn = issuer.id === holder.id;
  return h(
    failing ? "li.failing" : "li",
    h("p", who(issuer), isOwn ? " allows itself" : [" allows ", who(holder)], principal && [", for ", quoted(principal), ","], " to call"),
    h("ul.rules", rules.map((rule) => h("li", h("code", rule)))),
    h("p.quiet.small", validity, ". ", search({ grant: digest }, "Its envelopes")),
    failing && h("p.failure", "This grant failed", failing.length > 0 && ": ", failing.map((limit) => h("mark", limit))),
  );
}

const section = (title, content) => content && [h("h3", title), content];

const chain = (title, links) => section(title, links.length > 0 && h("ol.chain", links.map(grant)));

const whole = (party) => party && [who(party), h("br"), h("code.small", party.id)];

function replies({ replies, replies_left_out }) {
  const reply = ({ position, payload }, index) => [
    replies_left_out > 0 && index === replies.length - 1 && h("li.quiet", `${number(replies_left_out)} more`),
    h("li", h("span.quiet", `At position ${position}`), payload && block(payload)),
  ];
  return replies.length > 0 && h("ul.sightings.replies", replies.map(reply));
}

function describe(it) {
  const { row, refusal, step } = it;
  const isWell = row.verdict === "admitted" && (row.outcome === "done" || row.kind !== "request");
  return [
    h("h2", what(row)),
    h("p", route(row)),
    h(
      `div.notice.${row.is_refused ? "bad" : isWell ? "plain" : "warn"}`,
      h("p", verdict(row), " ", outcome(row.outcome)),
      h("p.summary", it.summary),
      refusal && [h("p.reason", refusal.reason), h("p.hint.quiet", refusal.hint)],
    ),
    step?.is_authentic === false && notice("bad", "Its sender did not sign it, so all that it says is only a claim."),
    warnings(it.warnings),
    row.task && h("p", h("a.button.primary.to-trace", { href: traceOf(row, { open: row.open }) }, "Trace this task")),
    section("Error", it.error && block(it.error)),
    section("Traceback", it.traceback && block(it.traceback)),
    section(row.kind === "request" ? "Arguments" : "Payload", it.payload && block(it.payload)),
    !setting.has_payloads && h("p.quiet.small.spaced", "Arguments, results and errors are shown when the page is started with ", h("code", "--payloads"), "."),
    step && [
      chain("Under whose authority", step.grants),
      chain("Approvals", step.approvals),
      chain("Delegated with it", step.delegated),
      section("In the logs, counted from its sending", h("ul.sightings", step.sightings.map((text) => h("li", text)))),
    ],
    section("Replies", replies(it)),
    h("h3", "Envelope"),
    facts({
      Logged: [row.time, " by ", who(row.node), ` at position ${row.position}`],
      Deadline: it.deadline,
      Task: row.task && [search({ task: row.task }, h("bdi", row.task_label)), h("br"), h("code.small", row.task)],
      Originator: whole(row.originator),
      Principal: row.principal && search({ principal: row.principal }, quoted(row.principal)),
      Sender: whole(row.sender),
      Receiver: whole(row.receiver),
      Carrier: whole(row.carrier),
      Members: step?.members.join(", "),
      "Idempotency key": it.key && quoted(it.key),
      Payload: it.payload_bytes === null ? "erased, left out or never stored" : `${number(it.payload_bytes)} bytes`,
      Digest: h("code.small", it.digest),
    }),
    command(it.command),
  ];
}
