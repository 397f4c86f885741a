// The frame of a page on which a person answers things: its token, tabs, polling and buttons.
//
// A view is `{ label, count(), data(), draw(data) }`. It is drawn again only when its data has
// changed, and elements that have an id keep their focus.

import { empty, fill, h, notice } from "./dom.js";
import { Refused, pause, request } from "./request.js";

const POLL_MILLISECONDS = 1000;
/** After the page has changed, its buttons wait this long, so that no click meant for one lands on another. */
const SETTLE_MILLISECONDS = 600;
const SAID_MILLISECONDS = 6000;

const find = (selector) => document.querySelector(selector);
const main = find("main");

let page;
let drawn;
let settling;
let saying;
let isAnswering = false;
let hasPolled = false;

export const get = (path) => request(path, sessionStorage.getItem("token"));

// With no referrer at all, a browser may send `Origin: null`.
const post = (path, body) =>
  request(path, sessionStorage.getItem("token"), { method: "POST", body: JSON.stringify(body), referrerPolicy: "same-origin" });

/** Moves the token out of the address, and keeps it for this tab alone. */
function takeToken() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token === null) return;
  sessionStorage.setItem("token", token);
  history.replaceState(null, "", "/");
}

/** The view that the address names, or else the first that has something to answer. */
export function currentView() {
  const names = Object.keys(page.views);
  const named = names.find((name) => location.hash === `#/${name}`);
  return named ?? names.find((name) => page.views[name].count?.()) ?? names[0];
}

export const intro = (title, ...words) => h("div.intro", h("h2", title), h("p", words));

/** For the program's own sentences, which put commands in backticks. */
export const prose = (text) => text.split("`").map((part, index) => (index % 2 ? h("code", part) : part));

/** With its day, unless that is today. */
export function clock(time) {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date().toDateString();
  return h("time", { datetime: time, title: date.toLocaleString() }, isToday ? date.toLocaleTimeString() : date.toLocaleString());
}

/** By the first column of a line, which is never the peer's. */
const TONES = { "!": "warn", "^": "warn.finding", "-": "bad", "+": "good" };

/** A review or a diff of a description. */
export function marked(lines) {
  const line = (one) => h(one[0] in TONES ? `div.marked.${TONES[one[0]]}` : "div", one);
  return h("div.text", lines.replace(/\n$/, "").split("\n").map(line));
}

function say(tone, text) {
  fill(find("#said"), notice(tone, text));
  clearTimeout(saying);
  saying = setTimeout(() => fill(find("#said")), SAID_MILLISECONDS);
}

function hold(isHeld) {
  for (const button of main.querySelectorAll(".answer")) button.ariaDisabled = isHeld;
}

function settle() {
  hold(true);
  clearTimeout(settling);
  settling = setTimeout(() => hold(isAnswering), SETTLE_MILLISECONDS);
}

/** A button that posts `body()` to `path`, and then says `done`, or what that makes of the result. */
export function answer(label, { id, path, body, done, isPrimary }) {
  async function onclick({ currentTarget }) {
    if (currentTarget.ariaDisabled === "true") return;
    isAnswering = true;
    hold(true);
    try {
      const result = await post(path, body());
      say("good", typeof done === "function" ? done(result) : done);
    } catch (error) {
      say("bad", error instanceof Refused ? error.message : "The server does not answer.");
    }
    await poll();
    isAnswering = false;
    settle();
  }
  return h(isPrimary ? "button.answer.primary" : "button.answer", { id, onclick }, label);
}

export function draw() {
  if (!hasPolled) return;
  const current = currentView();
  let total = 0;
  for (const [name, view] of Object.entries(page.views)) {
    const count = view.count?.() ?? 0;
    const tab = find(`nav a[href="#/${name}"]`);
    tab.ariaCurrent = name === current ? "page" : null;
    fill(tab.lastChild, count || null);
    total += count;
  }
  document.title = `${total ? `(${total}) ` : ""}${page.views[current].label} · Sealwire`;
  // From here on the view stays, whatever arrives.
  if (!location.hash && total) history.replaceState(null, "", `#/${current}`);
  const data = page.views[current].data();
  const key = JSON.stringify(data);
  if (drawn?.view === current && drawn.key === key) return;
  const focused = main.contains(document.activeElement) ? document.activeElement.id : null;
  const top = drawn?.view === current ? main.scrollTop : 0;
  drawn = { view: current, key };
  fill(main, h("div.column", page.views[current].draw(data)));
  main.scrollTop = top;
  if (focused !== null) (document.getElementById(focused) ?? main).focus({ preventScroll: true });
  settle();
}

async function poll() {
  const command = h("code", page.command);
  try {
    await page.poll();
    hasPolled = true;
    fill(find("#trouble"));
    draw();
  } catch (error) {
    if (error.status === 401) {
      drawn = undefined;
      hasPolled = false;
      fill(main, empty("This page needs its token", "In this tab, open the address that ", command, " printed. It is new each time."));
      return;
    }
    const why = error instanceof Refused ? error.message : ["The server does not answer. Is ", command, " still running?"];
    const trouble = notice("bad", why);
    // An alert is read aloud each time that it is filled.
    if (find("#trouble").textContent !== trouble.textContent) fill(find("#trouble"), trouble);
  }
}

/** `given` has `command`, `views` by name, and `poll()`, which fetches what the views show. */
export async function start(given) {
  page = given;
  const views = Object.entries(page.views);
  const tab = ([name, view], index) =>
    h("a", { href: `#/${name}`, title: `Press ${index + 1}` }, view.label, h("span.tally"));
  fill(find("nav"), views.map(tab));
  addEventListener("hashchange", () => {
    takeToken();
    draw();
    poll();
  });
  addEventListener("keydown", (event) => {
    const [name] = views[event.key - 1] ?? [];
    if (!name || event.target.matches("input.why") || event.ctrlKey || event.metaKey || event.altKey) return;
    location.hash = `#/${name}`;
    main.focus();
  });
  takeToken();
  for (;;) {
    await poll();
    await pause(POLL_MILLISECONDS);
  }
}
