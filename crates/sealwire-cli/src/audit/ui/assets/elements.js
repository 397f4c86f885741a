// The elements that the audit page's views share.

import { h } from "./dom.js";
import { address, setting } from "./server.js";
import { VERDICTS, isRefusal } from "./words.js";

export * from "./dom.js";

export const name = (identity) => setting.names[identity] ?? `…${identity.slice(-8)}`;

export function who(identity) {
  if (!identity) return h("span.quiet", "unknown");
  return h(identity in setting.names ? "bdi.who" : "bdi.key", { title: identity }, name(identity));
}

/** A forgery must not read as its supposed sender's doing. */
export function sender(envelope) {
  const isClaim = envelope.is_authentic === false || envelope.verdict === "bad_signature";
  return isClaim ? [h("span.quiet", "claims "), h("s", who(envelope.sender))] : who(envelope.sender);
}

export function route(envelope) {
  const isCarried = envelope.carrier && envelope.carrier !== envelope.sender;
  const via = isCarried && [h("span.via", " via "), who(envelope.carrier)];
  return [sender(envelope), h("span.quiet", " → "), who(envelope.receiver), via];
}

export const logName = (log) => (log.owner in setting.names ? name(log.owner) : log.source);

/** A peer's words. */
export const quoted = (text) => h("bdi.quoted", text);

export const search = (parameters, ...text) => h("a", { href: address("envelopes", parameters) }, text);

export function verdict(code) {
  const tone = code === "admitted" ? "good" : isRefusal(code) ? "bad" : "plain";
  return code ? h(`span.badge.${tone}`, { title: VERDICTS[code] }, code) : h("span.quiet", "no verdict");
}

export const outcome = (word) => word && h(word === "done" ? "span" : "span.badge.warn", word);

export const figure = (value, label, tone = "plain") =>
  h(`div.figure.${tone}`, h("strong", value), h("span", label));
