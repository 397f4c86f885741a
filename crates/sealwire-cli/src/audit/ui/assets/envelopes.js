// The table of envelopes: every log's, newest first.

import { command, count, empty, h, onBehalf, outcome, route, saver, table, taskLink, verdict, warnings, what, who } from "./elements.js";
import { form } from "./filters.js";
import { ask, changed, setting } from "./server.js";

const FILTERS = ["task", "sender", "receiver", "capability", "verdict", "since"];
const MORE_FILTERS = ["until", "originator", "principal", "carrier", "grant", "kind", "outcome", "direction"];

const line = (row) =>
  h(
    row.is_refused ? "tr.refused" : "tr",
    { "data-open": row.open },
    h("td.time", h("a", { href: changed({ open: row.open }) }, row.time)),
    h("td.verdict", verdict(row)),
    h("td.outcome", outcome(row.outcome)),
    h("td.route", route(row)),
    h("td.what", what(row)),
    h("td.task", taskLink(row)),
    setting.has_payloads ? h("td.payload", h("code.clipped", row.payload)) : h("td.spare", onBehalf(row)),
    h("td.spare.quiet", who(row.node), ` ${row.position}`),
  );

export function envelopes(parameters, signal) {
  const { before, ...filter } = parameters;
  const isLive = !before && setting.is_live;
  const notes = h("div", { role: "status" });
  async function newer() {
    const to = await ask("newer", parameters, signal).catch(() => undefined);
    if (to === undefined) dispatchEvent(new Event("askagain"));
    else location.hash = changed({ before: to, open: null });
  }

  async function results() {
    const found = await ask("envelopes", parameters, signal);
    const { rows, older } = found;
    const headings = ["Time (UTC)", "Verdict", "Outcome", "Sender → receiver", "Capability", "Task"];
    const list = table([...headings, setting.has_payloads ? "Payload" : "Originator", "Log"], rows.map(line));
    list.querySelectorAll(`th:nth-last-child(-n + ${setting.has_payloads ? 1 : 2})`).forEach((it) => it.classList.add("spare"));
    const nothing =
      Object.keys(parameters).length || found.warnings.length
        ? empty("No envelope matches", found.warnings.length ? "Some may be missing, as said above." : "Widen the filters, or clear them.")
        : empty("No envelopes yet", isLive && "They appear here as they are logged.");
    return [
      warnings(found.warnings),
      h(
        "div.bar",
        h("span.quiet", `${count(rows.length, "envelope")}${older || before ? " on this page" : ""}, newest first`),
        isLive && h("span.live"),
        h("span.grow"),
        saver("Save CSV", "envelopes.csv", "list", { ...filter, format: "csv" }, notes),
        saver("Save JSON", "envelopes.jsonl", "list", { ...filter, format: "jsonl" }, notes),
        before && h("a.button.newest", { href: changed({ before: null, open: null }) }, "Newest"),
        before && h("button.previous", { onclick: newer }, "Newer"),
        older && h("a.button.next", { href: changed({ before: older, open: null }) }, "Older"),
      ),
      notes,
      rows.length ? h("div.card.scroll.list", list) : nothing,
      command(found.command),
    ];
  }

  const more = [...MORE_FILTERS, ...(setting.has_payloads ? ["where"] : [])];
  return { form: form("envelopes", "Filter", filter, FILTERS, more), results, isLive };
}
