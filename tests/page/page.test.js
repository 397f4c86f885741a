// `sealwire audit ui` in a browser. Build the binary first.

import assert from "node:assert/strict";
import { readFileSync, readdirSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { after, afterEach, test } from "node:test";
import { cleanUp, closeTabs, folder, open, run, start } from "./support.js";

const DEMO = ["user", "planner", "worker", "tools"].map((name) => `sealwire-demo/${name}`).join(" ");
const HOSTILE = "<img src=x onerror=alert(1)>\u001b[2J\u202e\u200b\u3164\n=1+1";
const AS_TEXT = "<img src=x onerror=alert(1)>\\u{1b}[2J\\u{202e}\\u{200b}\\u{3164}\\u{a}=1+1";

after(cleanUp);
afterEach(closeTabs);

run("demo");
const demo = (await start(`audit ui ${DEMO}`)).line;

for (const name of ["alice", "tools", "auditor"]) run(`-d ${name} init`);
run(`-d tools trust add ${run("-d alice id")} *`);
const listening = (await start("-d tools serve --exec notes.echo=cat")).line;
const tools = `${run("-d tools id")}@${listening.split(" ").at(-1)}`;
const call = (...more) => run(`-d alice call ${tools} notes.echo {}`, ...more);
const save = (file, text) => writeFileSync(join(folder, file), text);
const query = (words) => run(`audit query ${words} --json`).split("\n").map((line) => JSON.parse(line));

function ask(path, headers = {}, method = "GET") {
  return new Promise((resolve, reject) => {
    const asking = request(new URL(path, demo), { headers, method }, (response) => resolve(response.resume()));
    asking.on("error", reject).end();
  });
}

test("the server wants its token and its own host, and only reads", async () => {
  const token = demo.split("#token=")[1];
  const authorization = `Bearer ${token}`;
  const status = async (...given) => (await ask(...given)).statusCode;
  assert.match(demo, /^http:\/\/127\.0\.0\.1:\d+\/#token=[\w-]{32}$/);
  for (const question of ["setting", "state", "envelopes?log=0", "envelope", "trace?task=a", "refusals", "verify"]) {
    assert.equal(await status(`/api/${question}`), 401);
    assert.equal(await status(`/api/${question}`, { authorization: authorization.slice(0, -1) }), 401);
  }
  for (const host of ["example.test", "127.0.0.1.example.test", "localhost.example.test:80"]) {
    assert.equal(await status("/", { host }), 403);
    assert.equal(await status("/api/state", { host, authorization }), 403);
  }
  assert.equal(await status("/api/state", { host: "localhost:9", authorization }), 200);
  assert.equal(await status("/api/state", { authorization }, "POST"), 405);
  assert.equal(await status("/api/envelopes?log=9", { authorization }), 422);
  assert.equal(await status(`/api/envelope?log=0&position=${2n ** 64n - 1n}`, { authorization }), 422);
  assert.match((await ask("/")).headers["content-security-policy"], /^default-src 'none'; script-src 'self';/);
});

test("a link without the token shows nothing until the token is given, and then leads on", async () => {
  const { page, sees, texts } = await open(new URL("#/refusals", demo).href);
  await sees("main", "needs its token");
  assert.deepEqual(await texts("tr"), []);
  await page.goto(demo);
  await sees("main", "Share refused");
  assert.equal(new URL(page.url()).hash, "#/refusals");
  await assert.rejects(page.evaluate(() => (document.body.innerHTML = "<b>")), /TrustedHTML/);
});

test("the table filters, and the keyboard leads from a refusal to its grants and its trace", async () => {
  const { page, faults, sees, texts, go } = await open(demo);
  await sees("tbody tr");
  await page.getByLabel("Verdict").selectOption("expired");
  await sees("main", "1 envelope,");
  await page.keyboard.press("Escape");
  await page.keyboard.press("j");
  await sees("aside .failing", "Refused here: expired");
  await page.reload();
  await sees("aside .chain", "user allows");
  await page.keyboard.press("t");
  await sees(".timeline [aria-current]", "expired");

  await go("#/trace?task=word-report");
  await sees("h1", "Task word-report of user");
  const calls = await texts(".step");
  const chain = ["user → planner", "planner → tools files.list", "planner → worker work.count", "worker → tools files.read"];
  chain.forEach((text, index) => assert.ok(calls[index].startsWith(text), calls[index]));
  assert.ok(calls.includes("claims user → tools files.read"), "a forgery is only a claim");
  await page.locator(".step").nth(3).click();
  await sees("aside .chain li", /planner allows worker to call.*files\.read at tools.*one exact payload, 1 use/);

  await go("#/envelopes?sender=planer");
  await sees("main", "did you mean planner?");
  await go("#/envelopes?capability=absent.*");
  await sees("main", "No envelope matches");
  await go("#/trace?task=absent");
  await sees("main", "No envelope of this task");
  await page.getByLabel("Switch between light and dark").click();
  assert.equal(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), "rgb(15, 18, 24)");
  assert.deepEqual(faults, []);
});

test("refusals are those that a query finds, and honest logs verify", async () => {
  const received = query(`${DEMO} --direction in`);
  const refused = received.filter((row) => !["admitted", "retry"].includes(row.verdict));
  const { page, faults, sees, texts } = await open(demo);
  await sees("#standing", "Verified");
  await page.keyboard.press("3");
  await sees(".columns a");
  assert.deepEqual((await texts(".figure strong")).slice(0, 2), [`${refused.length}`, `${received.length}`]);
  await page.locator("tr", { hasText: "replay" }).locator("a").click();
  await sees("tr.refused", /via.*replay/);
  await page.keyboard.press("4");
  await sees(".cards", "Witnessed");
  assert.deepEqual(await texts(".cards .badge"), ["sound", "sound", "sound", "sound"]);
  assert.deepEqual(faults, []);
});

test("new envelopes appear, and pages hold each once, newest first", async () => {
  const server = await start("audit ui alice tools");
  const { page, faults, sees, go } = await open(server.line);
  await sees("main", "No envelopes yet");
  call("--task", "first");
  await sees("tbody tr", /notes\.echo.*admitted.*done/);
  for (let more = 0; more < 25; more++) call();

  const opened = () => page.$$eval("[data-open]", (rows) => rows.map((row) => row.dataset.open.split("_", 2).join()));
  await go("#/envelopes?direction=in&since=1h");
  await sees("main", "50 envelopes on this page");
  const shown = await opened();
  await page.keyboard.press("]");
  await sees(".bar", /^2 envelopes on this page/);
  shown.push(...(await opened()));
  const alice = run("-d alice id");
  const logged = query("alice tools --direction in").map((row) => `${row.node === alice ? 0 : 1},${row.position}`);
  assert.deepEqual(shown, logged.reverse());

  const scratch = () => readdirSync(folder).filter((name) => name.startsWith(".tmp")).length;
  const running = scratch();
  assert.deepEqual(await server.stop(), [0, null]);
  assert.equal(scratch(), running - 1);
  await sees("#trouble", "does not answer");
  assert.deepEqual(faults, []);
});

test("a peer's markup, escapes and invisible characters stay text", async () => {
  const grant = `-d alice grant --to ${run("-d alice id")} --allow notes.* --task hostile --ttl 1h`;
  save("hostile.grant", run(grant, "--principal", HOSTILE, "--where", `text = ${JSON.stringify(HOSTILE)}`));
  const send = (payload, ...more) => run(`-d alice call ${tools} notes.echo --grant hostile.grant`, JSON.stringify(payload), ...more);
  send({ text: HOSTILE }, "--key", HOSTILE);
  assert.throws(() => send({ text: HOSTILE, [HOSTILE]: 1 }), /constraint_failed/);

  const { page, faults, sees, texts, go } = await open((await start("audit ui alice tools")).line);
  async function isText(selector) {
    await sees(selector, AS_TEXT);
    assert.doesNotMatch((await texts(".panes"))[0].trim(), /[\u001b\u202e\u200b\u3164]/);
    assert.equal(await page.locator(".panes img").count(), 0);
  }
  await isText(".principal");
  await page.keyboard.press("j");
  await isText("aside .chain");
  await sees("aside .failure", "(unlisted)");
  await go("#/trace?task=hostile");
  await isText("h1");
  await page.locator(".step").first().click();
  await isText("aside dt:text('Idempotency key') + dd");
  await sees("aside .limits", "<img src=x");
  await page.locator("aside dt:text('Principal') + dd a").click();
  await isText(".principal");
  assert.deepEqual(faults, []);
});

test("a changed log is an alarm, and an absent one a gap", async () => {
  const journal = join(folder, "sealwire-demo/tools/log/journal/00000000000000000000.journal");
  const original = readFileSync(journal, "latin1");
  const { page, sees, go } = await open((await start(`audit ui ${DEMO}`)).line);
  await sees("#standing", "Verified");
  writeFileSync(journal, original.replace("files.list", "files.lost"), "latin1");
  await go("#/integrity");
  await page.getByRole("button", { name: "Verify now" }).click();
  await sees("#standing.bad", "alarm");
  await sees("main .notice.bad", "alarm, unsound: tools");
  writeFileSync(journal, original, "latin1");

  const alone = await open((await start("audit ui sealwire-demo/tools")).line);
  await alone.sees("#standing.warn", "gap");
});

test("a node is read under a grant for one task, and is not polled", async () => {
  const grant = `-d tools grant --to ${run("-d auditor id")} --allow sealwire.audit.* --ttl 1h`;
  save("audit.grant", run(grant, "--where", "task = remote", "--where", `originator = ${run("-d alice id")}`));
  call("--task", "remote");
  const { page, faults, sees, texts, go } = await open((await start(`-d auditor audit ui ${tools} --under audit.grant`)).line);
  await sees("main", "constraint_failed");
  await go("#/envelopes?task=remote");
  await sees("main", "2 envelopes,");
  await page.locator("td.time a").last().click();
  await sees("aside .chain", "allows itself");
  const size = () => run("-d tools log query --direction in --kind request --count");
  const before = size();
  for (const _ of [1, 2]) await page.waitForResponse(/api\/state/);
  assert.deepEqual([size(), await texts("#standing"), faults], [before, ["Not verified"], []]);
});
