// A workflow is edited, tested, published and rolled back.

import assert from "node:assert/strict";
import { after, afterEach, before, test } from "node:test";

import { Site, follow, press, section, sees } from "./site.js";

const SALES = `owner: trade
schedule: "0 1 * * *"
tasks:
  total:
    sql: {connection: mart, file: sql/total.sql}
`;
const REPORT = `  report:
    shell: echo reported
    needs: [total]
    sla: {by: "07:00"}
`;

const site = new Site();
before(() => site.start({ "workflows/sales.yaml": SALES, "sql/total.sql": "SELECT 1 AS total\n" }));
afterEach(() => site.settle());
after(() => site.stop());

const file = (page, path) => page.getByRole("textbox", { name: path, exact: true });
const tasks = async (of) =>
  (await site.api(`GET workflows/${of}/tasks`)).items.map((it) => it.name);

test("an edit is checked, tested, published to the folder, and rolled back", async () => {
  const page = await site.visitor("admin");
  await page.goto("/workflows/sales");
  await follow(page, "Edit");
  await file(page, "workflows/sales.yaml").fill(SALES + REPORT.replace("[total]", "[totl]"));
  await sees(section(page, "editor"), "did you mean `total`?");
  assert.equal(await page.locator(".gutter .bad").textContent(), "8");
  await press(page, "Publish");
  await sees(section(page, "publish"), "no task named `totl`");
  await site.expectError(/422/);

  await file(page, "workflows/sales.yaml").fill(SALES + REPORT);
  await page.getByRole("tab", { name: "sql/total.sql" }).click();
  await file(page, "sql/total.sql").fill("SELECT 6 * 7 AS answer\n");
  await sees(section(page, "changes"), "+SELECT 6 * 7 AS answer");
  const drawn = await page.locator(".node > text:not(.detail)").allTextContents();
  assert.deepEqual(drawn, ["total", "report"]);
  await press(page, "Run the test");
  await section(page, "result").getByRole("cell", { name: "42" }).waitFor();
  await press(page, "Simulate");
  await sees(section(page, "effect"), "sales/report");
  assert.equal(site.read("workflows/sales.yaml"), SALES);
  assert.deepEqual(await tasks("sales"), ["total"]);

  await page.getByLabel("What has changed").fill("Add the report");
  await press(page, "Publish");
  await sees(page.locator(".title"), "Current");
  await sees(section(page, "changes"), "+  report:");
  assert.equal(site.read("workflows/sales.yaml"), SALES + REPORT);
  assert.equal(site.read("sql/total.sql"), "SELECT 6 * 7 AS answer\n");
  assert.deepEqual(await tasks("sales"), ["total", "report"]);

  await follow(page, "Release 1");
  await press(page, "Roll back to this");
  await press(page, "Roll back");
  await sees(page, "Rolled back to release 1");
  assert.deepEqual(await tasks("sales"), ["total"]);
});

test("a new workflow gets a script of its own, which can be run", async () => {
  const page = await site.visitor("admin");
  await page.goto("/workflows");
  await follow(page, "New workflow");
  await page.getByLabel("Its name").fill("greet");
  await press(page, "Start editing");
  await sees(section(page, "editor"), "Valid");
  await file(page, "workflows/greet.yaml").fill("tasks:\n  wave: {shell: ./bin/wave.sh}\n");
  await page.getByLabel("Path of a file").fill("bin/wave.sh");
  await press(page, "Open or add a file");
  await file(page, "bin/wave.sh").fill("#!/bin/sh\necho waved\n");
  await sees(section(page, "changes"), "+echo waved");
  await press(page, "Publish");
  await page.waitForURL(/releases/);
  const run = await site.trigger("greet");
  await site.awaitSuccess(run);
  assert.equal(site.read("workflows/sales.yaml"), SALES + REPORT, "other files are left alone");
  assert.deepEqual(await tasks("sales"), ["total"], "the rollback lasts");
});
