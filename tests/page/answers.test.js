// The audit page gives the answers of the commands. Build the binaries first.

import assert from "node:assert/strict";
import { after, afterEach, test } from "node:test";
import { DEMO, audit, isRefused, link, pair, query, save, tab } from "./audit.js";
import { cleanUp, closeTabs, database, outcome, run, shell, start } from "./support.js";

after(cleanUp);
afterEach(closeTabs);

run("demo");
const demo = (await start(`audit ui ${DEMO}`)).line;
const received = query(`${DEMO} --direction in`);

test("pages hold each envelope once, and stay as they are while both ends' logs grow", async () => {
  const { call } = await pair("ann", "notes");
  const { page, faults, sees, links, pages, after, drawn } = await audit("ann notes");
  await sees("main", "No envelopes yet");
  call();
  await sees("tbody tr", /admitted.*done.*notes\.echo/);
  for (let more = 0; more < 50; more++) call();
  const logged = query("ann notes --direction in").map(link).reverse();
  await page.reload();
  await drawn();
  const shown = await pages(() => call());
  assert.deepEqual([shown.length, shown.flat()], [3, logged]);

  call();
  await page.reload();
  await drawn();
  assert.deepEqual(await links(), shown[2]);
  for (const newer of [shown[1], shown[0], query("ann notes --direction in").map(link).reverse().slice(0, 50)]) {
    await after(() => page.keyboard.press("["));
    assert.deepEqual(await links(), newer);
  }
  await sees(".live", "Live");
  assert.deepEqual(faults, []);
});

test("an old copy of the receiver's log hides nothing that the sender logged later", async () => {
  const { call } = await pair("bea", "old");
  call();
  shell("sealwire -d old log export > old.export");
  call("--task", "later");
  const { links, visit } = await audit("bea old.export");
  assert.equal((await links()).length, 4);
  await visit("#/envelopes?task=later");
  assert.deepEqual(await links(), query("bea --task later").map(link).reverse());
});

test("links lead to the same envelopes with the sources in another order, and never to others", async () => {
  const first = await tab(demo);
  const other = await audit(DEMO.split(" ").reverse().join(" "));
  assert.deepEqual((await other.pages()).flat(), (await first.pages()).flat());
  for (const row of received.slice(-25)) {
    await other.visit(`#/envelopes?open=${link(row)}`);
    assert.deepEqual(await other.texts("aside dt:text('Digest') + dd"), [row.digest]);
  }
  await other.visit(`#/envelopes?open=${link({ ...received[0], digest: received[1].digest })}`);
  await other.sees("aside", "has another envelope at position");
});

test("times are read as the table shows them, whatever the zones of browser and server", async () => {
  const { texts, visit, filter, links } = await tab(demo);
  await visit("#/envelopes?verdict=expired");
  const [row] = query(`${DEMO} --direction in --verdict expired`);
  const [shown] = await texts("td.time");
  assert.ok(run(`audit query ${DEMO} --verdict expired`).includes(shown));
  const later = received.filter((it) => it.time >= shown.replace("Z", "000Z"));
  const offset = `${new Date(Date.parse(shown) + 9 * 3600e3).toISOString().slice(0, -1)}+09:00`;
  for (const typed of [shown, shown.slice(0, -1).replace("T", " "), offset]) {
    await visit("#/envelopes?direction=in");
    await filter("Since", typed);
    assert.deepEqual(await links(), later.map(link).reverse(), typed);
    assert.ok((await links()).includes(link(row)));
    assert.equal(shell(`${(await texts("main .command code"))[0]} --count`).trim(), `${later.length}`);
  }
  await visit("#/refusals");
  await filter("Since", shown.slice(0, -1));
  assert.deepEqual(await texts(".total"), [`${later.filter(isRefused).length} refusals`]);
});

test("each verdict and outcome is told in the words of `audit show` and `audit trace`", async () => {
  save("fail.sh", 'echo "secret cause" >&2; echo "told error" > "$SEALWIRE_ERROR_FILE"; exit 1');
  save("hang.sh", "touch began; while kill -0 $PPID && test -e began; do sleep 0.1; done");
  shell("chmod +x fail.sh hang.sh");
  const { id, serverId, node, serve } = await pair("cy", "bank", "--exec pay.send=cat --exec pay.fail=./fail.sh --exec pay.hang=./hang.sh --grace 0s");
  const stranger = run("-d stranger init");
  const call = (words, payload = '{"cents":5}') => outcome(`-d cy call bank ${words}`, payload);
  function granted(task, ...terms) {
    save(`${task}.grant`, run(`-d cy grant --to ${id} --task ${task} --ttl 2h --allow pay.send`, ...terms));
    return `pay.send --grant ${task}.grant`;
  }
  await call("pay.send --task all --key one");
  await call("pay.fail --task all");
  await call("pay.absent --task all");
  await call("pay.hang --task all --deadline 300ms");
  await call("pay.send --task all --deadline 900d");
  await call(granted("extra", "--where", "cents <= 9"), '{"cents":5,"memo":"x"}');
  await call(granted("over", "--where", "cents <= 4"));
  await call(granted("early", "--not-before", "in 1h"));
  await call(granted("unapproved", "--approver", stranger));
  await call(granted("spent", "--at", serverId, "--budget", "cents=4"));
  await call(granted("elsewhere", "--at", stranger));
  await call(granted("narrow").replace("pay.send", "pay.fail"));
  save("gone.grant", run(`-d cy grant --to ${stranger} --task gone --ttl 2h --allow pay.send`));
  // The holder has no address, so it is not told, and sends its call.
  await outcome("-d cy revoke gone.grant --notify bank --timeout 1s");
  await outcome(`-d stranger call ${node.peer} pay.send {} --grant gone.grant`);
  await outcome(`-d stranger call ${node.peer} pay.send {}`);
  shell("rm began");
  await call("pay.hang --task all --no-reply");
  shell("until test -e began; do sleep 0.05; done");
  await node.stop("SIGKILL");
  shell("rm began");
  await call("pay.send --task all --timeout 200ms");
  await serve();
  await call("pay.hang --task all --no-reply");

  const sources = `cy bank ${DEMO}`;
  const { texts, visit, faults } = await audit(`${sources} --payloads`);
  const kinds = new Map();
  for (const row of query(`${sources} --kind request`).filter((it) => it.direction === "in" || !it.verdict)) {
    kinds.set([row.verdict, row.outcome, row.loss, row.field].join(), row);
  }
  const failing = {};
  for (const row of kinds.values()) {
    const show = `audit show ${row.node}:${row.position} ${sources}`;
    const details = JSON.parse(run(`${show} --json`));
    await visit(`#/envelopes?open=${link(row)}`);
    const { summary, refusal } = details;
    assert.deepEqual(await texts("aside :is(.summary, .reason, .hint)"), [summary, refusal?.reason, refusal?.hint].filter(Boolean));
    const printed = run(show);
    for (const text of await texts("aside :is(.rules code, .failure mark, .block div)")) assert.ok(printed.includes(text), `${text} in ${printed}`);
    assert.equal((await texts("aside .failing")).length, typeof refusal?.link === "number" ? 1 : 0);
    failing[row.task] = (await texts("aside :is(.reason, .failing)")).join(" ");
    if (row.outcome === "failed" && row.node === serverId) assert.match((await texts("aside"))[0], /told error.*secret cause/);
  }
  const words = new Set([...kinds.values()].flatMap((row) => [row.verdict, row.outcome, row.loss]));
  const wanted = `admitted bad_signature replay retry untrusted_root revoked expired not_yet_valid deadline_too_far not_granted
    wrong_audience constraint_failed approval_required exhausted no_handler done failed cancelled interrupted undelivered`;
  assert.deepEqual(wanted.split(/\s+/).filter((word) => !words.has(word)), []);
  const failed = (task) => failing[query(`cy --task ${task}`)[0].task];
  assert.match(failed("extra"), /memo/);
  assert.match(failed("over"), /This grant failed: where cents <= 4/);
  assert.match(failed("early"), /from 20\S+ until/);
  assert.match(failed("unapproved"), /This grant failed: approval by 1 of/);
  assert.match(failed("spent"), /This grant failed: budget cents=4/);

  for (const task of ["word-report", "all"]) {
    await visit(`#/trace?task=${task}&replies=shown`);
    const printed = run(`audit trace ${task} ${sources}`);
    const lines = [...printed.matchAll(/^ *([+-]\S+) +\S+ -> \S+ \S+: (.*?)(, FORGED.*)?$/gm)];
    assert.deepEqual([await texts(".timeline td.time"), await texts(".result")], [lines.map((it) => it[1]), lines.map((it) => it[2])]);
    for (const text of await texts(".timeline .note, .totals")) assert.ok(printed.includes(text), text);
  }
  const withoutBar = (await texts(".timeline tr:not(:has(.work)) .result")).join("; ");
  assert.match(withoutBar, /given up as undelivered.*admitted, no ending in these logs/);
  assert.deepEqual(faults, []);
});

test("every refusal that there is opens with the command's words, and is counted", async () => {
  const codes = shell("page-verdicts refuser").trim().split("\n");
  const rows = query("refuser --refused");
  assert.deepEqual(rows.map((row) => row.verdict), codes);
  const { texts, visit, faults } = await audit("refuser");
  for (const row of rows) {
    const { summary, refusal } = JSON.parse(run(`audit show ${row.node}:${row.position} refuser --json`));
    await visit(`#/envelopes?open=${link(row)}`);
    assert.deepEqual(await texts("aside :is(.summary, .reason, .hint)"), [summary, refusal?.reason, refusal?.hint].filter(Boolean));
    assert.match((await texts("aside"))[0], new RegExp(row.verdict.replaceAll("_", ".")));
  }
  await visit("#/refusals");
  const [shown] = await texts("main");
  assert.deepEqual(codes.filter((code) => !new RegExp(code.replaceAll("_", ".")).test(shown)), []);
  assert.deepEqual(faults, []);
});

test("a replay and a forgery name their carrier, and the replay opens by itself", async () => {
  const { page, visit, texts, after } = await tab(demo);
  const [replay] = query(`${DEMO} --verdict replay`);
  await visit("#/trace?task=word-report");
  const notes = (await texts(".timeline .note")).join("\n");
  for (const code of ["replay", "bad_signature"]) {
    assert.match(notes, new RegExp(`${code}.*, carried by intruder: logged at tools \\d+, \\+`));
  }
  assert.ok((await texts(".step")).includes("claims user → tools files.read"));
  await after(() => page.locator(".note", { hasText: "replay" }).click());
  assert.match((await texts("aside"))[0], /user → tools via intruderreplay/);
});

test("refusals count once, also from receipts alone and with a log named twice", async () => {
  const all = await tab(demo);
  await all.visit("#/refusals");
  const refused = received.filter(isRefused);
  assert.deepEqual(await all.texts(".total"), [`${refused.length} refusals`]);
  await all.after(() => all.page.locator("tr", { hasText: "replay" }).locator("a").click());
  assert.deepEqual(await all.links(), query(`${DEMO} --verdict replay`).map(link));

  const twice = await audit(`${DEMO} sealwire-demo/tools/log`);
  assert.deepEqual(await twice.links(), received.map(link).reverse().slice(0, 50));
  await twice.visit("#/refusals");
  assert.deepEqual(await twice.texts(".total"), [`${refused.length} refusals`]);

  const sender = await audit("sealwire-demo/worker");
  await sender.visit("#/refusals");
  assert.deepEqual(await sender.texts(".total"), [`${query("sealwire-demo/worker --refused").length} refusals`]);
  await sender.sees(".ranking", "worker, by its receipts from tools");
});

test("nodes are named by others' settings, and by the directory of their `log`", async () => {
  const { texts } = await audit("sealwire-demo/worker/log");
  const parties = new Set(await texts("tbody .who"));
  assert.deepEqual([...parties].sort(), ["planner", "tools", "user", "worker"]);
});

test("short ids and names with spaces around them are found, by the page and the command", async () => {
  const { visit, filter, links, texts } = await tab(demo);
  const [replay] = query(`${DEMO} --verdict replay`);
  const root = run(`audit trace word-report ${DEMO}`).match(/under (\w{12}) user -> planner/)[1];
  const typed = [
    ["Carrier", "carrier", `…${replay.carrier.slice(-8)}`],
    ["Carrier", "carrier", replay.carrier.slice(-8)],
    ["Task", "task", `…${replay.task.slice(-8)}`],
    ["Task", "task", "word-report"],
    ["Sender", "sender", "worker"],
    ["Grant", "grant", root],
  ];
  for (const [label, option, text] of typed) {
    await visit("#/envelopes?direction=in");
    await filter(label, ` ${text} `);
    const found = query(`${DEMO} --direction in --${option} ${text}`).map(link).reverse();
    assert.ok(found.length > 0, text);
    assert.deepEqual(await links(), found.slice(0, 50));
  }
  assert.equal(run(`-d sealwire-demo/tools log query --count --carrier ${replay.carrier.slice(-8)}`), "2");
  await visit(`#/trace?task=${replay.task.slice(-8)}`);
  assert.match((await texts("h1 + p"))[0], new RegExp(`^${replay.task}`));
});

test("saved lists and evidence are what the commands print", async () => {
  for (const payloads of ["", " --payloads"]) {
    const { visit, saved, texts } = await audit(DEMO + payloads);
    await visit("#/envelopes?capability=files.*&sender=worker");
    const [command] = await texts("main .command code");
    assert.equal(command, `sealwire audit query ${DEMO} --sender=worker --capability='files.*'${payloads}`);
    assert.equal(await saved("Save CSV"), shell(`${command} --csv`));
    assert.equal(await saved("Save JSON"), shell(`${command} --json`));
    await visit("#/trace?task=word-report");
    const evidence = await saved(payloads ? "Save it with payloads" : "Save evidence");
    assert.equal(evidence, shell(`sealwire audit evidence word-report ${DEMO}${payloads}`));
  }
});

test("a long task is traced in parts with the totals of all, and hides no other task", async () => {
  // The benchmark fills this log first, and what it then measures is of no use here.
  const filled = "until test -s filled/one-million/grants.json; do kill -0 $! || exit 1; sleep 0.1; done";
  shell(`sealwire-bench audit --size 0.003 --dir . --logs filled >/dev/null 2>&1 & ${filled}; kill $!; wait`);
  const log = "filled/one-million/log";
  const tasks = run(`audit query ${log} --kind request --count-by task --json`).split("\n").map((line) => JSON.parse(line));
  const busy = tasks.reduce((a, b) => (b.count > a.count ? b : a));
  assert.ok(busy.count > 1100 && tasks.length > 50);
  const { page, visit, texts, after, pages } = await audit(log);
  await visit(`#/envelopes?task=${busy.task}`);
  assert.deepEqual((await pages()).flat(), query(`${log} --task ${busy.task}`).map(link).reverse());

  await visit("#/trace");
  const listed = () => page.$$eval(".task a", (all) => all.map((it) => it.title));
  const found = await listed();
  await after(() => page.keyboard.press("]"));
  assert.deepEqual([...found, ...(await listed())].sort(), tasks.map((it) => it.task).sort());

  await visit(`#/trace?task=${busy.task}`);
  assert.equal(new Set((await pages()).flat()).size, busy.count);
  assert.deepEqual(await texts(".totals"), [run(`audit trace ${busy.task} ${log}`).split("\n").at(-1)]);
  assert.match((await texts(".totals"))[0], new RegExp(`^requests: ${busy.count},`));
});

test("every carrier of a refusal is listed", async () => {
  const { node } = await pair("dee", "door");
  const strangers = Array.from({ length: 14 }, (_, index) => `s${index}`);
  for (const name of strangers) run(`-d ${name} init`);
  await Promise.all(strangers.map((name) => outcome(`-d ${name} call ${node.peer} notes.echo {}`)));
  const { visit, texts } = await audit("door");
  await visit("#/refusals");
  assert.equal(new Set(await texts(".ranking .who")).size, 14);
});

test("a collector's database is a source, and its password is in no answer", async () => {
  const { id, call, node } = await pair("eve", "kept");
  run(`-d kept trust add ${id} sealwire.audit.*`);
  const url = await database();
  const { password } = new URL(url);
  assert.ok(password);
  const collect = () => run(`-d eve audit collect kept --once --into ${url}`);
  call("--task", "first");
  collect();
  const source = `${url}${url.includes("?") ? "&" : "?"}application_name=page&password=${password}`;
  const { page, server, visit, links, texts, sees, faults } = await audit(source);
  const answers = [];
  page.on("response", (response) => answers.push(response.text().catch(() => "")));
  await visit("#/envelopes?capability=notes.*");
  const logged = () => query(`${url} --capability notes.*`).map(link).reverse();
  assert.deepEqual(await links(), logged());
  const [command] = await texts("main .command code");
  assert.match(command, /application_name=page/);
  assert.equal(shell(`${command} --count`, { PGPASSWORD: password }).trim(), "2");
  call();
  collect();
  await sees(".bar", "4 envelopes");
  assert.deepEqual(await links(), logged());
  await visit(`#/trace?task=first&originator=${id}&open=${logged().at(-1)}`);
  await sees("aside .summary", "its handler finished");
  await sees(".result", "admitted, done after");
  await visit("#/integrity");
  await sees(".headline", (await outcome(`audit verify ${url}`)).match(/^Not everything.*/m)[0]);
  const later = await pair("fay", "later");
  run(`-d later trust add ${later.id} sealwire.audit.*`);
  run(`-d fay audit collect later --once --into ${url}`);
  await sees(".headline", "logs that this page lacks");
  await later.node.stop();
  const token = server.line.split("=")[1];
  for (const answer of await Promise.all(answers)) assert.ok(!answer.includes(`:${password}@`) && !answer.includes(`=${password}`) && !answer.includes(token));
  assert.deepEqual(faults, []);
  await Promise.all([server.stop(), node.stop()]);
});
