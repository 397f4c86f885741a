// The `sealwire` binary, a scratch folder and a headless Chromium.

import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync } from "node:fs";
import { rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const TARGET = process.env.CARGO_TARGET_DIR ?? "target";
const BINARIES = resolve(new URL("../..", import.meta.url).pathname, TARGET, "debug");
const BINARY = join(BINARIES, "sealwire");
const FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];

export const folder = mkdtempSync(join(tmpdir(), "sealwire-page-"));
// Neither the browser's zone nor UTC, so that a time which is read in the wrong one is found out.
const env = { ...process.env, TMPDIR: folder, XDG_CACHE_HOME: join(folder, "cache"), TZ: "XXX+8", PATH: `${BINARIES}:${process.env.PATH}` };
const options = { cwd: folder, encoding: "utf8", env, maxBuffer: 64 << 20 };
const children = [];
const executablePath = execFileSync("sh", ["-c", "command -v chromium"], options).trim();
const browser = await chromium.launch({ executablePath, args: FLAGS, env: { ...process.env, XDG_CACHE_HOME: env.XDG_CACHE_HOME } });

/** `words` are split at spaces, and each of `more` is one argument. */
export const run = (words, ...more) =>
  execFileSync(BINARY, [...words.split(" "), ...more], { ...options, stdio: "pipe" }).trim();

/** Runs a line as a user would paste it, with the built binaries on the path. */
export const shell = (line, more = {}) => execFileSync("bash", ["-c", line], { ...options, env: { ...env, ...more }, stdio: "pipe" });

/** Like `run`, with no wait. It gives all that the command prints, whether or not it fails. */
export const outcome = (words, ...more) =>
  new Promise((resolve) => execFile(BINARY, [...words.split(" "), ...more], options, (_, out, errors) => resolve(out + errors)));

/** Starts a command that goes on, and gives the first line that it prints. */
export async function start(words) {
  const child = spawn(BINARY, words.split(" "), { ...options, stdio: ["ignore", "pipe", "inherit"] });
  const exit = once(child, "exit");
  children.push({ child, exit });
  for await (const line of createInterface(child.stdout)) {
    return { line, stop: (signal) => (child.kill(signal), exit) };
  }
  throw new Error(`sealwire ${words} printed nothing`);
}

/** Starts a PostgreSQL server, and gives its URL. */
export async function database() {
  const child = spawn(join(BINARIES, "test-postgres"), { stdio: ["pipe", "pipe", "inherit"] });
  // It removes its files when its input ends, and would not if it were killed.
  children.push({ child: { kill: () => child.stdin.end() }, exit: once(child, "exit") });
  for await (const line of createInterface(child.stdout)) return line;
  throw new Error("test-postgres printed nothing");
}

/** Starts a command that speaks JSON-RPC on stdio, and `ask` gets a result from it. */
export function converse(words) {
  const child = spawn(BINARY, words.split(" "), { ...options, stdio: ["pipe", "pipe", "ignore"] });
  children.push({ child, exit: once(child, "exit") });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  async function ask(method, params) {
    child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: 1, method, params })}\n`);
    for (;;) {
      const message = JSON.parse((await lines.next()).value);
      if (message.id === 1) return message.result;
    }
  }
  return { ask, hangUp: () => child.stdin.end() };
}

/** A tab with nothing stored. `faults` gathers its exceptions, and its requests to anywhere else. */
export async function open(address) {
  const context = await browser.newContext({ viewport: { width: 1400, height: 900 }, timezoneId: "Asia/Tokyo" });
  context.setDefaultTimeout(20_000);
  const [page, faults] = [await context.newPage(), []];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(new URL(address).origin) || faults.push(request.url()));
  await page.goto(address);
  const sees = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
  const texts = (selector) => page.locator(selector).allTextContents();
  const go = (hash) => page.evaluate((to) => (location.hash = to), hash);
  /** Does something that changes the view or the open envelope, and waits until that is drawn. */
  async function after(action) {
    await page.evaluate(() => {
      window.hasChanged = false;
      addEventListener("hashchange", () => (window.hasChanged = true), { once: true });
    });
    await action();
    await page.waitForFunction(() => window.hasChanged);
    await drawn();
  }
  const drawn = () => page.waitForFunction(() => document.querySelector("main > div") && !document.querySelector("[aria-busy], .empty progress"));
  const visit = async (hash) => (new URL(page.url()).hash === hash ? drawn() : after(() => go(hash)));
  return { page, faults, sees, texts, go, after, drawn, visit };
}

export const closeTabs = () => Promise.all(browser.contexts().map((context) => context.close()));

export async function cleanUp() {
  await browser.close();
  await Promise.all(children.map(({ child, exit }) => (child.kill(), exit)));
  // A gateway ends a moment after its last command. `rmSync` would not see the files that it then writes.
  await rm(folder, { recursive: true, maxRetries: 20 });
}
