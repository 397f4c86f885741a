// What the audit page's tests share.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { folder, open, run, start } from "./support.js";

export const DEMO = ["user", "planner", "worker", "tools"].map((name) => `sealwire-demo/${name}`).join(" ");

export const save = (file, text) => writeFileSync(join(folder, file), text);

export const query = (words, ...more) => run(`audit query ${words} --json`, ...more).split("\n").filter(Boolean).map((line) => JSON.parse(line));

/** What the page's links call a row of a query. */
export const link = (row) => `${row.node}_${row.position}_${row.digest.slice(0, 16)}`;

export const isRefused = (row) => ![null, "admitted", "retry"].includes(row.verdict);

/** Serves some logs, and opens the page on them. */
export async function audit(words, before = "") {
  const server = await start(`${before}audit ui ${words}`);
  return { server, ...(await tab(server.line)) };
}

export async function tab(address) {
  const opened = await open(address);
  const { page, drawn, after } = opened;
  await drawn();
  const links = () => page.$$eval("[data-open]", (rows) => rows.map((row) => row.dataset.open));
  const filter = (label, text) => after(async () => (await page.getByLabel(new RegExp(`^${label}`)).fill(text), page.keyboard.press("Enter")));
  async function saved(label) {
    const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("button", { name: label }).click()]);
    return readFileSync(await download.path(), "utf8");
  }
  /** Each page's links, from this one to the oldest. */
  async function pages(between = () => {}) {
    const all = [await links()];
    while (await page.locator(".next").count()) {
      await between(all.length);
      await after(() => page.keyboard.press("]"));
      all.push(await links());
    }
    return all;
  }
  return { ...opened, links, filter, saved, pages };
}

/** Two new nodes that know each other. The second trusts the first, and serves with `options`. */
export async function pair(caller, server, options = "--exec notes.echo=cat") {
  const id = run(`-d ${caller} init`);
  const serverId = run(`-d ${server} init`);
  run(`-d ${server} trust add ${id} *`);
  async function serve() {
    const node = await start(`-d ${server} serve ${options}`);
    node.peer = `${serverId}@${node.line.split(" ").at(-1)}`;
    run(`-d ${caller} peer add ${server} ${node.peer}`);
    return node;
  }
  const call = (...more) => run(`-d ${caller} call ${server} notes.echo {}`, ...more);
  return { id, serverId, serve, call, node: await serve() };
}
