// What the nodes refused: when, why and from whom.

import { command, count, empty, h, number, search, table, verdict, warnings, who } from "./elements.js";
import { form } from "./filters.js";
import { address, ask, setting } from "./server.js";

/** The commonest verdicts get a colour each, and the rest share the last. */
const COLOURS = 6;

function chart({ bars, edges, step }, codes, colour, filter) {
  const most = Math.max(...bars.map((bar) => Object.values(bar).reduce((a, b) => a + b, 0)));
  const column = (bar, index) => {
    const present = codes.filter((code) => bar[code]);
    if (!present.length) return h("span");
    const href = address("envelopes", { ...filter, since: edges[index], until: edges[index + 1] });
    const title = `${edges[index]}: ${present.map((code) => `${number(bar[code])} ${code}`).join(", ")}`;
    return h("a", { href, title }, present.map((code) => h(`i.${colour(code)}`, { style: { height: `${(100 * bar[code]) / most}%` } })));
  };
  return h(
    "section.card.padded",
    h("h3", `Refusals in each ${step}`),
    h("div.chart", h("div.scale", h("span", number(most)), h("span", "0")), h("div.columns", bars.map(column))),
    h("div.ends", h("span", edges[0]), h("span", edges.at(-1))),
  );
}

function describe(found, parameters) {
  if (!found.total) {
    return found.warnings.length
      ? empty("No refusal was found", "Some may be missing, as said above.")
      : empty("No refusal is in these logs", "That covers what their nodes refused, and the receipts that they hold.");
  }
  const filter = { verdict: "refused", ...parameters };
  const codes = found.verdicts.top.map(([code]) => code);
  const colour = (code) => `colour-${Math.min(codes.indexOf(code), COLOURS - 1)}`;
  /** `show` gives a value's label, and the filter that lists its refusals. */
  function ranking(heading, { top, more }, show) {
    const line = ([value, many]) => {
      const [label, narrower] = show(value);
      return h("tr", h("td", label), h("td.count", search({ ...filter, ...narrower }, number(many))));
    };
    const rest = more > 0 && h("p.quiet.padded", `${number(more)} more. Narrow the period, or count them with the command below.`);
    return h("div.card.scroll.ranking", table([heading, "Refusals"], top.map(line)), rest);
  }
  const bringer = ({ carrier, sender, receiver }) =>
    carrier
      ? [who(carrier), { carrier: carrier.id }]
      : [[who(sender), h("span.quiet", ", by its receipts from "), who(receiver)], { sender: sender.id, receiver: receiver.id, direction: "out" }];
  return [
    h("h1.total", count(found.total, "refusal")),
    chart(found.chart, codes, colour, filter),
    h(
      "div.rankings",
      ranking("Verdict", found.verdicts, (code) => [[h(`i.dot.${colour(code)}`), verdict({ verdict: code, is_refused: true })], { verdict: code }]),
      ranking("Brought by", found.bringers, bringer),
      ranking("Capability", found.capabilities, (capability) => [h("code", capability), { capability }]),
    ),
  ];
}

export function refusals(parameters, signal) {
  async function results() {
    const found = await ask("refusals", parameters, signal);
    return [warnings(found.warnings), setting.is_live && h("span.live.corner"), describe(found, parameters), command(found.command)];
  }
  return { form: form("refusals", "Count", parameters, ["since", "until", "receiver", "capability"]), results, isLive: setting.is_live };
}
