// Review: findings and changes first, then each server's new descriptors, then what is approved.

import { empty, h, notice, working } from "./dom.js";
import { answer, intro, marked, prose } from "./frame.js";
import { chooser, legend, yesTo } from "./labels.js";

/** The ids of the open `details`, which outlast a redraw. */
const opened = new Set();

function foldable(id, summary, ...content) {
  const ontoggle = ({ target }) => void (target.open ? opened.add(id) : opened.delete(id));
  return h("details", { open: opened.has(id), ontoggle }, h("summary", { id }, summary), content);
}

const approve = (label, id, items, isPrimary = true) =>
  answer(label, { id, isPrimary, path: "approve", body: () => items.map(yesTo), done: `Approved ${items.length}. Commit the lock file.` });

function source({ publisher }) {
  if (!publisher) return null;
  return h("span.quiet.small", h("bdi", publisher.source), publisher.version_pinned ? ", version pinned" : ", version not pinned");
}

/** Writes the terms that are in force back into a lock file that has lost them. */
function keep({ shown, labels, confirm, standing, loosened, differs_from_review }) {
  if (!loosened || !labels || standing !== "approved" || differs_from_review) return null;
  return answer("Keep it as it was", { id: `keep-${shown}`, path: "approve", body: () => [{ shown, labels, confirm }], done: "The lock file has its former terms." });
}

function alone(item) {
  const count = item.findings.length;
  const whole = marked(item.review);
  return h(
    "section.card.alone",
    h(
      "div.line",
      h("h3.name", item.name),
      count > 0 && h("span.badge.bad", count === 1 ? "1 finding" : `${count} findings`),
      item.standing === "changed" && h("span.badge.warn", "changed"),
      item.loosened && h("span.badge.warn", "lock file changed"),
    ),
    h(
      "div.stack",
      item.loosened && notice("warn.sentence", prose(item.loosened)),
      item.diff && [h("p.quiet.small", "What has changed since it was approved"), marked(item.diff)],
      count ? whole : foldable(`text-${item.shown}`, "The whole text, as the model would get it", whole),
    ),
    h(
      "div.line",
      chooser(item),
      h("span.quiet.small.grow", item.proposal.reason),
      h("div.buttons", keep(item), approve(count ? "Approve despite the findings" : "Approve", `approve-${item.shown}`, [item], !count && !item.loosened)),
    ),
  );
}

function row(item, ...buttons) {
  const summary = [h("span.name", item.name), h("span.quiet.small.reason", item.proposal.reason)];
  return h("div.row", foldable(`text-${item.shown}`, summary, marked(item.review)), h("div.line", chooser(item), buttons));
}

function together(server, items) {
  function onclick({ currentTarget }) {
    const texts = [...currentTarget.closest("section").querySelectorAll("details")];
    const open = texts.some((one) => !one.open);
    for (const one of texts) one.open = open;
  }
  return h(
    "section.card.together",
    h(
      "div.line.heading",
      h("div.grow", h("h3.name", server.name), source(server)),
      h(
        "div.buttons",
        h("button", { id: `texts-${server.name}`, onclick }, "All texts"),
        approve(items.length === 1 ? "Approve" : `Approve all ${items.length}`, `approve-${server.name}`, items),
      ),
    ),
    items.map((item) => row(item)),
  );
}

function approved(server, items) {
  const buttons = (item) => [
    item.kind !== "instructions" && approve("Save", `save-${item.shown}`, [item], false),
    answer("Withdraw", { id: `withdraw-${item.shown}`, path: "withdraw", body: () => item.name, done: "Withdrawn." }),
  ];
  const summary = [h("span.name", server.name), h("span.quiet", ` ${items.length} approved`)];
  return h("section.card.approved", foldable(`server-${server.name}`, summary, items.map((item) => row(item, buttons(item)))));
}

function problems(server) {
  const withheld = server.items.flatMap(({ name, standing: { collides, invalid } }) => {
    if (collides) return [`${name} is withheld: its name collides with ${collides}`];
    return invalid ? [`${name} is unusable: ${invalid}`] : [];
  });
  return [
    server.down && notice("bad", `${server.name} is down: ${server.down}`),
    server.errors.map((error) => notice("bad.sentence", prose(error))),
    server.unreadable.map((why) => notice("warn", `${server.name}: a descriptor is withheld: ${why}`)),
    withheld.map((why) => notice("warn", why)),
  ];
}

export function drawReview(review) {
  if (!review) return working("Asking the servers what they offer");
  if (review.problem) return empty("The servers cannot be reviewed", review.problem);
  const cards = (isWanted, card) =>
    review.servers.flatMap((server) => {
      const items = server.items.filter(isWanted);
      return items.length ? card(server, items) : [];
    });
  const suspect = review.servers.flatMap((server) => server.items.filter((item) => item.attention === "alone"));
  const first = suspect.sort((one, other) => other.findings.length - one.findings.length).map(alone);
  const fresh = cards((item) => item.attention === "together", together);
  const settled = cards((item) => item.attention === "none" && item.standing === "approved", approved);
  return [
    review.servers.map(problems),
    first.length + fresh.length === 0 && notice("good", "Nothing is waiting for review."),
    first.length > 0 && [intro("Look at these first", "They have findings, or are not what you approved. Each needs its own answer."), legend(), first],
    fresh.length > 0 && [
      intro("New", "The model sees none of this until you approve it. Labels are proposed from each server's own words, so check them. A call that acts on the outside asks you first if it joins all three."),
      first.length === 0 && legend(),
      fresh,
    ],
    settled.length > 0 && [intro("Approved", "Open a server to change labels or withdraw an approval."), settled],
  ];
}
