// Routing, the keyboard, and the poll that keeps the page live.

import { showDetail } from "./detail.js";
import { empty, fill, h, notice, redraw, working } from "./elements.js";
import { envelopes } from "./envelopes.js";
import { integrity, standing } from "./integrity.js";
import { refusals } from "./refusals.js";
import { Refused, address, ask, changed, here, pause, setting, takeToken } from "./server.js";
import { trace } from "./trace.js";

const POLL_MILLISECONDS = 1000;
/** A refresh waits this many times as long as the last one took, to leave the machine to its nodes. */
const REST_FACTOR = 4;

/**
 * A view takes its parameters and a signal, and gives its `form` and `results(state)`. The results are
 * drawn again when a log changes if it `isLive`, and after each poll if it `followsState`.
 */
const VIEWS = new Map(Object.entries({ envelopes, trace, refusals, integrity }));
const missing = () => ({ results: () => empty("There is no such view", "Choose one above.") });
const find = (selector) => document.querySelector(selector);
const main = find("main");

/** The server's last state. */
let state;
/** The view on show. */
let shown;

function explain(error) {
  if (error instanceof Refused) return empty("That cannot be shown", error.message);
  return empty("The server did not answer", "This is tried again once it does.");
}

const extent = () => JSON.stringify(state?.logs.map((log) => [log.size, log.error]));

async function draw(mine) {
  const began = performance.now();
  Object.assign(mine, { due: Infinity, extent: extent(), isLost: false });
  let content;
  try {
    content = await mine.view.results(state);
  } catch (error) {
    mine.isLost = !(error instanceof Refused);
    content = explain(error);
  }
  mine.due = performance.now() + REST_FACTOR * (performance.now() - began);
  if (mine !== shown) return;
  redraw(mine.results, content);
  main.ariaBusy = null;
  markOpen();
  markLive();
}

function show() {
  const { view, parameters: { open, ...parameters } } = here();
  const key = address(view, parameters);
  if (shown?.key !== key) {
    shown?.leave.abort();
    const leave = new AbortController();
    shown = { key, leave, view: (VIEWS.get(view) ?? missing)(parameters, leave.signal), results: h("div", working("Reading the logs")) };
    for (const link of document.querySelectorAll("nav a")) {
      link.ariaCurrent = link.hash === address(view) ? "page" : null;
    }
    document.title = `${find("nav [aria-current]")?.textContent ?? "Not found"} · Sealwire audit`;
    const focused = document.activeElement.name;
    fill(main, shown.view.form, shown.results).ariaBusy = "true";
    (shown.view.form?.elements[focused] ?? main).focus({ preventScroll: true });
    draw(shown);
  }
  const closed = !open && main.querySelector("[data-open][aria-current] a");
  markOpen()?.scrollIntoView({ block: "nearest" });
  markLive();
  showOpen();
  if (closed) closed.focus();
}

function showOpen() {
  const { open, task } = here().parameters;
  const mine = shown;
  mine.isPanelLost = false;
  showDetail(open && ask("envelope", { open, task }), (error) => {
    mine.isPanelLost = !(error instanceof Refused);
    return explain(error);
  });
}

function markOpen() {
  for (const row of main.querySelectorAll("[data-open]")) {
    row.ariaCurrent = row.dataset.open === here().parameters.open ? "true" : null;
  }
  return main.querySelector("[data-open][aria-current]");
}

/** Why the results stand still, if they do. */
function whyPaused() {
  if (!state) return "the server does not answer";
  if (here().parameters.open) return "an envelope is open";
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(shown.results, true) && "text is selected";
}

function markLive() {
  const [label, why] = [find(".live"), shown && whyPaused()];
  const text = why ? `Paused while ${why}` : "Live";
  if (label && label.textContent !== text) fill(label, text).classList.toggle("paused", Boolean(why));
}

function refresh() {
  const { view, isLost, isPanelLost, due } = shown;
  const hasNews = view.followsState || (view.isLive && shown.extent !== extent() && performance.now() >= due);
  if (isLost || (hasNews && !document.hidden && !whyPaused())) draw(shown);
  if (isPanelLost) showOpen();
}

/** Shows what is wrong above every view. `key` tells whether that has changed. */
function trouble(key, ...content) {
  if (find("#trouble").dataset.key !== key) fill(find("#trouble"), content).dataset.key = key;
}

function badge({ tone, label }) {
  fill(find("#standing"), label).className = `badge ${tone}`;
}

async function poll() {
  if (!setting.names) Object.assign(setting, await ask("setting"));
  state = await ask("state");
  const verdict = standing(state);
  const texts = state.logs.filter((log) => log.error).map((log) => `${log.name} cannot be read: ${log.error}`);
  if (verdict.tone === "bad") texts.unshift(`${verdict.headline} What is shown may be false, or lack envelopes.`);
  trouble(String(texts), texts.map((text) => notice("bad", text)));
  badge(verdict);
  if (shown) return refresh();
  if (state.logs.every((log) => log.is_ready)) return show();
  const done = state.logs.map((log) => (log.is_ready ? 1 : log.indexed / (log.size || 1)));
  fill(main, working("Indexing the logs", done.reduce((a, b) => a + b) / done.length));
}

/** A server that was started again has a new token, and may have a new port. */
function askForAddress(error) {
  const pattern = String.raw`\s*http://(127\.0\.0\.1|localhost):\d+/#token=[\w\-]+\s*`;
  const input = h("input", { required: true, pattern, autocomplete: "off", placeholder: "http://127.0.0.1:…/#token=…" });
  const onsubmit = (event) => {
    event.preventDefault();
    location.assign(`${input.value.trim()}&${new URLSearchParams({ view: location.hash })}`);
  };
  const why = error.status === 401 ? "This page needs its token." : "The server does not answer, so what is shown may be out of date.";
  const how = [" Each start of ", h("code", "sealwire audit ui"), " prints a new address. Paste it here to go on with this view."];
  const form = h("form.filters", { onsubmit }, h("label", h("span", "Address"), input), h("button.primary", "Open"));
  trouble(why, h("div.notice.bad", why, how, form));
}

function step(by) {
  const rows = [...main.querySelectorAll("[data-open]")];
  const { open } = here().parameters;
  const row = rows[rows.findIndex((it) => (open ? it.dataset.open === open : it.contains(document.activeElement))) + by];
  if (row) location.replace(changed({ open: row.dataset.open }));
}

const KEYS = new Map([
  ...[...VIEWS.keys()].map((view, index) => [`${index + 1}`, () => (location.hash = address(view))]),
  ["/", () => find("main input")?.focus()],
  ["j", () => step(1)],
  ["k", () => step(-1)],
  ["t", () => find("aside .to-trace")?.click()],
  ["[", () => find(".previous")?.click()],
  ["]", () => find(".next")?.click()],
  ["n", () => find(".newest")?.click()],
  ["?", () => find("#keys").togglePopover()],
]);

addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, select");
  if (event.key === "Escape") return isTyping ? main.focus() : find("aside .close")?.click();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !KEYS.has(event.key)) return;
  event.preventDefault();
  KEYS.get(event.key)();
});

main.addEventListener("click", ({ target }) => {
  const row = !target.closest("a") && !String(getSelection()) && target.closest("[data-open]");
  if (row) location.hash = changed({ open: row.dataset.open });
});

const theme = document.documentElement.dataset;
theme.theme = localStorage.getItem("theme") ?? "";
find("#theme").onclick = () => {
  const isDark = theme.theme ? theme.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (theme.theme = isDark ? "light" : "dark"));
};

document.addEventListener("selectionchange", markLive);
addEventListener("hashchange", () => (takeToken() ? location.reload() : shown && show()));
addEventListener("askagain", () => {
  shown.key = null;
  show();
});
takeToken();
for (;;) {
  try {
    await poll();
  } catch (error) {
    state = null;
    if (error.status === 401) sessionStorage.setItem("wanted", location.hash);
    askForAddress(error);
    badge({ tone: "warn", label: "Not connected" });
    if (shown?.view.followsState) fill(shown.results, explain(new Error()));
  }
  markLive();
  await pause(shown || !state ? POLL_MILLISECONDS : POLL_MILLISECONDS / 5);
}
