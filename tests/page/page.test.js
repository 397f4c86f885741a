// The audit page's guards, controls and alarms. Build the binaries first.

import assert from "node:assert/strict";
import { cpSync, readFileSync, readdirSync, writeFileSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { after, afterEach, test } from "node:test";
import { DEMO, audit, link, pair, query, save, tab } from "./audit.js";
import { cleanUp, closeTabs, folder, open, outcome, run, shell, start } from "./support.js";

const HOSTILE = "<img src=x onerror=alert(1)>\u001b[2J\u202e\u200b\u3164\n=1+1";
const AS_TEXT = "<img src=x onerror=alert(1)>\\u{1b}[2J\\u{202e}\\u{200b}\\u{3164}\\u{a}=1+1";

after(cleanUp);
afterEach(closeTabs);

run("demo");
const demo = (await start(`audit ui ${DEMO}`)).line;

const { id: alice, call, node: { peer: tools } } = await pair("alice", "tools");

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
  for (const question of ["setting", "state", "envelopes", "newer", "list", "envelope", "tasks", "trace", "evidence", "refusals", "verify"]) {
    assert.equal(await status(`/api/${question}`), 401);
    assert.equal(await status(`/api/${question}`, { authorization: authorization.slice(0, -1) }), 401);
  }
  for (const host of ["example.test", "127.0.0.1.example.test", "localhost.example.test:80"]) {
    assert.equal(await status("/", { host }), 403);
    assert.equal(await status("/api/state", { host, authorization }), 403);
  }
  assert.equal(await status("/api/state", { host: "localhost:9", authorization }), 200);
  assert.equal(await status("/api/state", { authorization }, "POST"), 405);
  assert.equal(await status("/api/envelopes?before=9", { authorization }), 422);
  assert.equal(await status(`/api/envelope?open=${link({ ...query(DEMO)[0], position: 2n ** 64n - 1n })}`, { authorization }), 422);
  assert.match((await ask("/")).headers["content-security-policy"], /^default-src 'none'; script-src 'self';/);
});

test("a link without the token shows nothing until the token is given, and then leads on", async () => {
  const { page, sees, texts } = await open(new URL("#/refusals", demo).href);
  await sees("#trouble", "needs its token");
  assert.deepEqual(await texts("tr"), []);
  await page.goto(demo);
  await sees(".total", "refusals");
  assert.equal(new URL(page.url()).hash, "#/refusals");
  await assert.rejects(page.evaluate(() => (document.body.innerHTML = "<b>")), /TrustedHTML/);
});

test("without --payloads no answer has one, and no condition or file is read", async () => {
  call("--task", "private");
  run("-d alice call tools notes.echo --task private", '{"text":"for no auditor"}');
  const rows = query("tools --task private");
  const questions = ["envelopes?", "list?format=csv", "list?format=jsonl", ...rows.map((row) => `envelope?open=${link(row)}`)];
  save("some.grant", run(`-d alice grant --to ${alice} --allow a --ttl 1h`));
  for (const flag of ["", " --payloads"]) {
    const [origin, token] = (await start(`audit ui alice tools${flag}`)).line.split("#token=");
    const get = async (path) => (await fetch(`${origin}api/${path}`, { headers: { authorization: `Bearer ${token}` } })).text();
    const told = await Promise.all([...questions, "trace?", "tasks?"].map((it) => get(`${it}&task=private&payloads=yes`)));
    assert.equal(told.filter((text) => text.includes("for no auditor")).length, flag ? 5 : 0);
    assert.match(told[0], /"task_label":"private"/);
    assert.match(await get("evidence?task=private&payloads=yes"), flag ? /payloads: 4/ : /payloads: none/);
    assert.match(await get("evidence?task=private"), /payloads: none/);
    const where = new URLSearchParams({ where: 'text = "for no auditor"' });
    for (const question of ["envelopes?", "list?format=csv", "refusals?"]) {
      assert.equal((await get(`${question}&${where}`)).includes("start the page with --payloads"), !flag);
    }
    if (flag) assert.equal(JSON.parse(await get(`envelopes?${where}`)).rows.length, 2);
    assert.equal(await get("envelopes?grant=some.grant"), "grant: write its digest");
  }
});

test("the keyboard leads from a refusal to its grants and its trace, and the focus follows", async () => {
  const { page, faults, sees, texts, visit, after, drawn } = await tab(demo);
  const press = (key) => after(() => page.keyboard.press(key));
  await after(() => page.getByLabel("Verdict").selectOption("expired"));
  await sees("main", "1 envelope,");
  await page.keyboard.press("Escape");
  await press("j");
  await sees("aside:focus .failing", "This grant failed");
  await press("Escape");
  await sees("tr.refused a:focus");
  await press("Enter");
  await page.keyboard.press("Tab");
  await sees("aside .close:focus");
  await page.reload();
  await drawn();
  await press("t");
  await sees(".timeline [aria-current]", "expired");
  await sees("h1", /^Task.* of user/);
  await after(() => page.locator(".step").nth(3).click());
  assert.match((await texts("aside .chain"))[0], /planner allows worker to call.*files\.read.*one exact payload, 1 use, at tools/);

  await visit("#/envelopes?sender=planer");
  await sees("main", "did you mean planner?");
  await visit("#/envelopes?capability=absent.*");
  await sees("main", "No envelope matches");
  await visit("#/trace?task=absent");
  await sees("main", "No envelope of this task");
  await page.getByLabel("Switch between light and dark").click();
  assert.equal(await page.evaluate(() => getComputedStyle(document.body).backgroundColor), "rgb(15, 18, 24)");
  assert.deepEqual(faults, []);
});

test("every verdict is in sight from 390 to 1,280 px", async () => {
  const { page, visit } = await tab(demo);
  for (const hash of ["#/envelopes?verdict=refused", "#/trace?task=word-report", "#/refusals", "#/integrity"]) {
    await visit(hash);
    await page.locator("main .badge").first().waitFor();
    for (const width of [390, 768, 950, 1280]) {
      await page.setViewportSize({ width, height: 800 });
      const isCut = (it) => it.getBoundingClientRect().right > (it.closest(".card") ?? document.body).getBoundingClientRect().right;
      assert.deepEqual(await page.evaluate(`[...document.querySelectorAll(".badge")].filter(${isCut}).map((it) => it.textContent)`), [], `${hash} at ${width}`);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width);
    }
  }
});

test("updates keep the scroll, say when they are paused, and Trace reads again", async () => {
  const { page, sees, visit, texts } = await audit("alice tools");
  call("--task", "growing");
  await visit("#/envelopes?task=growing");
  await page.evaluate(() => [...document.styleSheets].at(-1).insertRule("table { min-width: 3000px }"));
  await page.locator(".scroll").evaluate((it) => (it.scrollLeft = 200));
  call("--task", "growing");
  await sees(".bar", "4 envelopes");
  assert.equal(await page.locator(".scroll").evaluate((it) => it.scrollLeft), 200);

  await page.evaluate(() => getSelection().selectAllChildren(document.querySelector("td.what")));
  await sees(".live.paused", "Paused while text is selected");
  call("--task", "growing");
  for (const _ of [1, 2]) await page.waitForResponse(/api\/state/);
  assert.match(await page.evaluate(() => String(getSelection())), /notes\.echo/);
  await page.evaluate(() => getSelection().removeAllRanges());
  await sees(".bar", "6 envelopes");
  assert.deepEqual(await texts(".live"), ["Live"]);

  await visit("#/trace?task=growing");
  await sees(".totals", "requests: 3,");
  call("--task", "growing");
  await page.getByRole("button", { name: "Trace" }).click();
  await sees(".totals", "requests: 4,");
});

test("the page outlasts a mistyped time, a lost server and a new port", async () => {
  const { page, server, sees, visit, filter, texts } = await audit(DEMO);
  for (const view of ["envelopes", "refusals"]) {
    await visit(`#/${view}`);
    await filter("Since", "soonish");
    await sees("main", "is not a time");
    assert.equal(await page.getByLabel("Since").inputValue(), "soonish");
  }
  await sees("#standing.good");
  await page.route("**/api/**", (route) => route.abort());
  await visit("#/envelopes?verdict=replay");
  await sees("#trouble", "does not answer");
  assert.deepEqual(await texts("#standing"), ["Not connected"]);
  await page.unroute("**/api/**");
  await sees("tr.refused", "replay");
  assert.deepEqual(await texts("#trouble"), [""]);

  const scratch = () => readdirSync(folder).filter((name) => name.startsWith(".tmp")).length;
  const running = scratch();
  assert.deepEqual(await server.stop(), [0, null]);
  assert.equal(scratch(), running - 1);
  await page.getByLabel("Address").fill(demo);
  await page.keyboard.press("Enter");
  await page.waitForURL(new URL("#/envelopes?verdict=replay", demo).href);
  await sees("tr.refused", "replay");
});

test("a peer's markup, escapes and quotes stay text, also in a command", async () => {
  const principal = `${HOSTILE}'$(touch ran)' `;
  const grant = `-d alice grant --to ${alice} --allow notes.* --ttl 1h`;
  save("hostile.grant", run(grant, "--task", HOSTILE, "--principal", principal, "--where", `text = ${JSON.stringify(HOSTILE)}`));
  const send = (payload, ...more) => run("-d alice call tools notes.echo --grant hostile.grant", JSON.stringify(payload), ...more);
  call("--task", HOSTILE);
  send({ text: HOSTILE }, "--key", HOSTILE);
  assert.throws(() => send({ text: HOSTILE, [HOSTILE]: 1 }), /constraint_failed/);

  const { page, faults, sees, texts, after } = await audit("alice tools --payloads");
  async function isText(selector) {
    await sees(selector, AS_TEXT);
    assert.doesNotMatch((await texts(".panes"))[0].trim(), /[\u001b\u202e\u200b\u3164]/);
    assert.equal(await page.locator(".panes img").count(), 0);
  }
  await isText("td.task");
  await page.keyboard.press("j");
  await isText("aside .chain");
  await after(() => page.keyboard.press("t"));
  await isText("h1");
  await page.locator(".step").nth(1).click();
  await isText("aside dt:text('Idempotency key') + dd");
  await sees("aside .block", "<img src=x");
  await after(() => page.locator("aside dt:text('Principal') + dd a").click());
  await page.getByRole("button", { name: "Filter" }).click();
  await sees(".bar", "2 envelopes");
  await page.context().grantPermissions(["clipboard-read", "clipboard-write"]);
  await page.getByLabel("Copy the command").click();
  await sees(".command", "Copied");
  const copied = await page.evaluate(() => navigator.clipboard.readText());
  assert.match(copied, /^[ -~]+$/);
  assert.equal(shell(`${copied} --json --direction in; test ! -e ran`).trim().split("\n").length, 2);
  assert.deepEqual(faults, []);
});

test("a changed log is an alarm, and an absent one a gap", async () => {
  const journal = join(folder, "sealwire-demo/tools/log/journal/00000000000000000000.journal");
  const original = readFileSync(journal, "latin1");
  const { page, sees, visit, texts } = await audit(DEMO);
  await visit("#/integrity");
  await sees(".hero.good .headline", run(`audit verify ${DEMO}`).split("\n").at(-1));
  assert.deepEqual(await texts(".cards .badge"), ["ok", "ok", "ok", "ok"]);
  writeFileSync(journal, original.replace("files.list", "files.lost"), "latin1");
  await page.getByRole("button", { name: "Verify from the start" }).click();
  await sees("#standing.bad", "Alarm");
  await sees("main .notice.bad", "alarm, unsound: tools");
  writeFileSync(journal, original, "latin1");

  const alone = await audit("sealwire-demo/tools");
  await alone.sees("#standing.warn", "Not all checked");
});

test("a log that is cut or removed under the open page is an alarm on every view", async () => {
  const journal = "log/journal/00000000000000000000.journal";
  for (const [name, harm] of [["cut", `truncate -s 4096 cut/tools/${journal}`], ["gone", "rm -r gone/tools"]]) {
    shell(`cp -a sealwire-demo ${name}`);
    const { sees, visit } = await audit(DEMO.replaceAll("sealwire-demo", name));
    await visit("#/refusals");
    await sees("#standing.good", "Verified");
    shell(harm);
    await sees("#standing.bad", "Alarm");
    await sees("#trouble", "What is shown may be false, or lack envelopes");
    await visit("#/integrity");
    await sees("main .notice.bad", /alarm, \w+: tools/);
  }
});

test("the headline says that a recovered log has lost entries, as the command does", async () => {
  const { call, node, serve } = await pair("fay", "lossy");
  call();
  run("-d lossy log backup backup --with-key");
  call();
  await node.stop();
  shell("rm -r lossy; cp -a backup lossy");
  await (await serve()).stop();
  const { sees, visit, texts } = await audit("fay lossy");
  await visit("#/integrity");
  await sees("#standing.warn", "Entries lost");
  const headline = "A recovered log has lost entries that its peers prove it had.";
  assert.deepEqual([await texts(".headline"), await texts(".cards .badge")], [[headline], ["ok", "recovered"]]);
  assert.ok((await outcome("audit verify fay lossy")).includes(headline));
});

test("each view says when erased or archived entries may be missing", async () => {
  const { call } = await pair("gus", "aged");
  call("--task", "erased");
  run("-d aged log erase --task erased");
  const { sees, visit } = await audit("aged --payloads");
  await visit("#/envelopes?where=a+%3D+1");
  await sees("main .notice.warn", "envelopes that may be missing from this answer: 2.");
  cpSync(new URL("../fixtures/v1-more/files", import.meta.url), join(folder, "v1"), { recursive: true });
  const [{ task }] = query("v1/bank --archives v1/archives");
  const archived = await audit("v1/bank");
  for (const hash of ["#/envelopes", "#/refusals", "#/trace", `#/trace?task=${task}`]) {
    await archived.visit(hash);
    await archived.sees("main .notice.warn", "are archived");
  }
});

test("a node is read under a grant for one task, and is not polled", async () => {
  const grant = `-d tools grant --to ${run("-d auditor init")} --allow sealwire.audit.* --ttl 1h`;
  save("audit.grant", run(grant, "--where", "task = remote", "--where", `originator = ${alice}`));
  call("--task", "remote");
  const { page, faults, sees, texts, visit } = await audit(`${tools} --under audit.grant`, "-d auditor ");
  await sees("main", "constraint_failed");
  await visit("#/envelopes?task=remote");
  await sees("main", "2 envelopes,");
  assert.equal(shell(`${(await texts("main .command code"))[0]} --count`).trim(), "2");
  await page.locator("td.time a").last().click();
  await sees("aside .chain", "allows itself");
  await visit("#/envelopes?task=remote");
  const size = () => run("-d tools log query --direction in --kind request --count");
  const before = size();
  for (const _ of [1, 2]) await page.waitForResponse(/api\/state/);
  assert.deepEqual([size(), await texts("#standing, .live"), faults], [before, ["Not verified"], []]);
});
