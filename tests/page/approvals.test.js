// `sealwire approvals ui` in a browser. Build the binary first.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, afterEach, test } from "node:test";
import { cleanUp, closeTabs, folder, open, outcome, run, start } from "./support.js";

after(cleanUp);
afterEach(closeTabs);

const [bank, bob, carol] = ["bank", "bob", "carol"].map((name) => run(`-d ${name} init`));
run(`-d bank trust add ${bob} pay.*`);
run(`-d carol trust add ${bob} sealwire.approve`);
const address = async (words) => (await start(words)).line.split(" ").at(-1);
run(`-d bob peer add bank ${bank}@${await address("-d bank serve --exec pay.send=cat --describe pay.send=Pays")}`);
run(`-d carol peer add bob ${bob}@${await address("-d bob serve")}`);
const grant = run(`-d bob grant --to ${bob} --task t --ttl 1h --allow pay.send --principal ada --approver ${carol}`);
writeFileSync(join(folder, "grant"), grant);
const pay = (note) => outcome("-d bob call bank pay.send --grant grant --wait-for-approval 1h", JSON.stringify({ cents: 6000, note }));

test("a person sees every argument and who asks, denies with a reason, and approves", async () => {
  const { page, faults, sees, texts } = await open((await start("-d carol approvals ui")).line);
  await sees("h2", "Nothing waits");
  const denied = pay("<img src=x onerror=alert(1)>");
  await sees(".arguments", "cents");
  assert.deepEqual(await texts(".arguments div"), ['"note": "<img src=x onerror=alert(1)>"', '"cents": 6000']);
  assert.deepEqual((await texts(".asker dd")).slice(0, 2), [`bob (${bob})`, "ada"]);

  // What is typed outlasts a redraw, and its digits choose no view.
  await page.getByLabel("Your reason").pressSequentially("Order 1 was never paid");
  const approved = pay("second");
  await sees(".arguments", "second");
  await page.getByRole("button", { name: "Deny" }).first().click();
  assert.match(await denied, /denied it: Order 1 was never paid/);
  await page.locator(".arguments", { hasText: "onerror" }).waitFor({ state: "detached" });
  await page.getByRole("button", { name: "Approve" }).click();
  assert.match(await approved, /"note":"second"/);
  await sees("h2", "Nothing waits");
  assert.deepEqual(faults, []);
});

test("the gateway's page has the same view, where a changed description shows its diff", async () => {
  const discover = () => run("-d bob discover bank --describe");
  assert.match(discover(), /Pays/);
  await start("-d bank serve --exec pay.send=cat --describe pay.send=Takes");
  assert.doesNotMatch(discover(), /Takes/);
  const { page, sees, texts } = await open((await start("-d bob approvals ui")).line);
  await sees(".marked.good", "Takes");
  assert.deepEqual(await texts(".marked.bad"), ['- description: "Pays"']);
  await page.getByRole("button", { name: "Approve" }).click();
  await sees("h2", "Nothing waits");
  assert.match(discover(), /Takes/);

  run("-d gateway init");
  writeFileSync(join(folder, "gateway/mcp.toml"), "");
  const gateway = await open((await start("-d gateway mcp ui")).line);
  await gateway.go("#/approvals");
  await gateway.sees("h2", "Nothing waits for your approval");
});
