// Whether each log is whole, and how far its peers vouch for it.

import { command, facts, h, notice, number, who } from "./elements.js";
import { ask, setting } from "./server.js";

const TONES = { alarm: "bad", gap: "warn", note: "plain" };

/** The verification in a few words. A fault stays while the logs are verified again, and success does not. */
export function standing({ integrity: { progress, report, checked }, logs }) {
  if (report && report.tone !== "good") return report;
  if (logs.some((log) => log.error)) return { tone: "warn", label: "Not all checked", headline: "A log cannot be read." };
  if (progress !== null) return { tone: "plain", label: `Verifying ${Math.floor(100 * progress)}%`, headline: "Every seal, hash and verdict is being checked." };
  if (!report) return { tone: "plain", label: "Not verified", headline: "Verifying a node downloads its whole log, so it waits to be asked for." };
  return setting.is_live ? report : { ...report, label: `${report.label} at ${checked.slice(-9)}` };
}

function finding({ severity, kind, node, source, witness, text }) {
  const whose = node ? who(node) : h("code", source);
  return notice(TONES[severity], h("strong", `${severity}, ${kind}: `), whose, h("br"), text, witness && [h("br"), "Witness: ", who(witness)]);
}

const card = (log) =>
  h(
    "section.card.padded",
    h("div.bar", h("h2", log.node ? who(log.node) : log.source), h("span.grow"), h(`span.badge.${log.severity === "alarm" ? "bad" : log.severity ? "warn" : "good"}`, log.state)),
    h("p.quiet.small", log.source, h("br"), h("code", log.node?.id)),
    h("meter", { value: log.witnessed, max: log.entries || 1, "aria-label": "Entries witnessed" }),
    facts({
      Witnessed: [`${number(log.witnessed)} of ${number(log.entries)} entries`, log.witness && [", by ", who(log.witness)]],
      Envelopes: number(log.envelopes),
      "Receipts matched": number(log.receipts_matched),
      "Root hash": log.root && h("code.small", log.root),
    }),
    log.limits.map((text) => h("p.quiet.small", text)),
  );

export function integrity() {
  function results(state) {
    const { progress, report, checked, command: line } = state.integrity;
    const { tone, label, headline } = standing(state);
    // The poll reports a server that has gone.
    const onclick = ({ target }) => ((target.disabled = true), ask("verify").catch(() => {}));
    const when = setting.is_live ? "Last checked at %. New entries are checked as they come." : "Checked at %.";
    return [
      h(
        `section.hero.notice.${tone}`,
        h("div.grow", h("h1", label), h("p.headline", headline), checked && h("p.quiet.small", when.replace("%", checked))),
        h("button.primary", { onclick, disabled: progress !== null }, "Verify from the start"),
      ),
      report?.findings.map(finding),
      h("div.cards", report?.logs.map(card)),
      h("p.quiet", "An entry is witnessed once another node holds a signed head over it. From then on, not even the log's own key can change it unnoticed."),
      command(line),
    ];
  }
  return { results, followsState: true };
}
