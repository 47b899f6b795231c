// Finding what failed, stopping it, and running it again.

import assert from "node:assert/strict";
import { after, afterEach, before, test } from "node:test";

import { Site, eventually, follow, press, section, sees } from "./site.js";

const hundred = Array.from({ length: 100 }, (_, at) => {
  const rest = at + 1 > 98 ? ", needs: [t89]" : "";
  return `  t${at + 1}: {shell: "${at + 1 !== 89}"${rest}}`;
});

const site = new Site();
before(async () => {
  await site.start({
    "workflows/daily.yaml": `
tasks:
  load:
    shell: 'test $LANDFALL_DS != 2026-03-02 -o -e $HERE/open-daily'
    params: {region: north}
`,
    "workflows/wide.yaml": `tasks:\n${hundred.join("\n")}\n`,
    "workflows/Sales.yaml": `
tasks:
  Étape: {shell: "false", writes: [mart.Revenue], sla: {within: 1s}}
`,
    "workflows/stubborn.yaml": `
tasks:
  hold:
    shell: 'trap "" TERM; echo holding; until test -e $HERE/open-hold; do sleep 0.1; done; false'
`,
    "workflows/often.yaml": `
schedule: "* * * * * ?"
catch_up: none
tasks:
  beat: {shell: "true"}
`,
    "workflows/dates.yaml": `
tasks:
  load: {shell: "true", params: {mode: fast}}
`,
  });
  await site.api("POST workflows/often/pause", {});
});
afterEach(() => site.settle());
after(() => site.stop());

const ended = (run) =>
  eventually(`an end of run ${run}`, async () => {
    const reply = await site.api(`GET runs/${run}`);
    return reply.ended_at && reply;
  });
const runFor = async (workflow, ds) =>
  ended((await site.api(`POST workflows/${workflow}/runs`, { ds })).id);
const button = (within, name) => within.getByRole("button", { name, exact: true });

async function search(page, path, text) {
  if (!page.url().includes(`${path}?search=`) || /state=\w/.test(page.url())) {
    await page.goto(path);
  }
  await page.locator(".filter [name=search]").fill(text);
  const shown = page.waitForURL((url) => url.searchParams.get("search") === text);
  await Promise.all([shown, press(page, "Filter")]);
}

test("the latest run goes by business date, and an open failure stays in sight", async () => {
  const page = await site.returning("viewer");
  await runFor("daily", "2026-03-02");
  await runFor("daily", "2026-03-01");
  await page.goto("/workflows");
  const row = page.getByRole("row", { name: /daily/ });
  assert.match(await row.innerText(), /Failed\s+2026-03-02/);
  assert.doesNotMatch(await row.innerText(), /Success/);
  await follow(row, "daily");
  await sees(section(page, "failures"), "2026-03-02");
  const dates = await page.locator(".grid thead a").allTextContents();
  assert.deepEqual(dates, ["2026-03-02", "2026-03-01"]);

  await runFor("daily", "2026-03-03");
  await page.goto("/workflows");
  assert.match(await row.innerText(), /Success\s+2026-03-03\s+1 open failure\s+2026-03-02/);
  site.write("open-daily", "");
  await runFor("daily", "2026-03-02");
  const isEnded = async () => (await site.api("GET workflows/daily")).open_failures === 0;
  await eventually("the failure's end", isEnded);
  await page.reload();
  assert.doesNotMatch(await row.innerText(), /failure/);
});

test("one failure among a hundred tasks is counted, comes first, and can be filtered", async () => {
  const page = await site.returning("viewer");
  const run = await runFor("wide");
  await page.goto("/workflows/wide");
  const names = () => page.locator(".grid .tasks th").allTextContents();
  assert.deepEqual((await names()).slice(0, 4), ["t89", "t99", "t100", "t1"]);
  const counts = await page.locator(".grid .counts").innerText();
  assert.match(counts, /Failed\s+1\s+Blocked\s+2\s+Success\s+97/);
  await Promise.all([page.waitForURL(/blocked/), page.getByLabel("State").selectOption("blocked")]);
  assert.deepEqual(await names(), ["t99", "t100"]);
  await search(page, "/workflows/wide", "WIDE/T10");
  assert.deepEqual(await names(), ["t100", "t10"]);

  await page.goto(`/runs/${run.id}`);
  const links = section(page, "instances").locator("tbody tr > :first-child a");
  const tasks = () => links.allTextContents();
  assert.deepEqual((await tasks()).slice(0, 4), ["t89", "t99", "t100", "t1"]);
  await sees(section(page, "facts"), "97 success");
  await Promise.all([page.waitForURL(/failed/), follow(section(page, "facts"), "1 failed")]);
  assert.deepEqual(await tasks(), ["t89"]);
  await search(page, `/runs/${run.id}`, "wide/T10");
  assert.deepEqual(await tasks(), ["t100", "t10"]);
});

test("every filter finds workflow/task as printed, and a part of a name in any case", async () => {
  const page = await site.returning("admin");
  await runFor("Sales");
  await site.api(`POST workflows/Sales/tasks/${encodeURIComponent("Étape")}/boost`, {});
  for (const list of ["sla-outcomes", "alerts"]) {
    await eventually(list, async () => (await site.api(`GET ${list}?workflow=Sales`)).items[0]);
  }
  const lists = [
    ["/workflows", "tasks", "Sales/Étape", ["Sales/Étape", "LES/éta", "TAPE"]],
    ["/workflows", "workflows", "Sales", ["sAL"]],
    ["/runs", "runs", "Sales", ["Sales/Étape", "sAL"]],
    ["/tables", "tables", "Sales/Étape", ["Sales/Étape", "REVEN"]],
    ["/alerts", "alerts", "Sales/Étape", ["Sales/Étape", "LES/éta", "REVEN"]],
    ["/slas", "outcomes", "Sales/Étape", ["Sales/Étape", "LES/éta", "REVEN"]],
    ["/access/audit", "audit", "/workflows/Sales", ["Sales/Étape", "sAL"]],
  ];
  for (const [path, id, expected, texts] of lists) {
    for (const text of texts) {
      await search(page, path, text);
      const rows = await section(page, id).locator("tbody tr").allInnerTexts();
      const areAllFound = rows.length > 0 && rows.every((row) => row.includes(expected));
      assert.ok(areAllFound, `${path} for ${text}: ${rows}`);
    }
  }
});

test("a kill and a mark say who and why, and leave the run's duration true", async () => {
  const page = await site.returning("admin");
  const run = await site.trigger("stubborn");
  await page.goto(`/runs/${run}/tasks/hold`);
  await sees(section(page, "log"), "holding");
  const dialog = page.getByRole("dialog");
  await press(page, "Kill");
  await dialog.getByLabel("Reason").fill("<b>wrong</b> input");
  await press(dialog, "Kill");
  await sees(page.locator(".title"), "Stopping");
  await sees(section(page, "intervention"), "Killed by admin");
  await sees(section(page, "intervention"), "<b>wrong</b> input");
  for (const path of ["/runs?workflow=stubborn", "/workflows?search=stubborn", `/runs/${run}`]) {
    await page.goto(path);
    assert.match(await page.locator("main").innerText(), /Stopping/, path);
  }
  assert.match(await section(page, "facts").innerText(), /1 stopping/);
  assert.doesNotMatch(await section(page, "facts").innerText(), /running/);
  site.write("open-hold", "");
  const killed = await ended(run);
  await page.reload();
  const took = () => section(page, "facts").locator("div", { hasText: /^Took/ }).innerText();
  const before = await took();

  await follow(section(page, "instances"), "hold");
  await press(page, "Mark");
  await dialog.getByLabel("Reason").fill("loaded by hand");
  await press(dialog, "Mark");
  await sees(section(page, "intervention"), "Marked by admin");
  await site.awaitSuccess(run);
  await page.goto(`/runs/${run}`);
  await sees(section(page, "instances"), /Marked by admin.*loaded by hand/);
  assert.match(await section(page, "timeline").locator(".key").innerText(), /stopped/);
  assert.equal(await section(page, "timeline").locator(".failed").count(), 0);
  assert.equal(await took(), before);
  assert.equal((await ended(run)).duration_s, killed.duration_s);
});

test("an unscheduled workflow is backfilled twice, and the first keeps its counts", async () => {
  const page = await site.returning("admin");
  const dialog = page.getByRole("dialog");
  const open = async (from, to) => {
    await page.goto("/workflows/dates");
    await press(page, "Backfill");
    await dialog.getByLabel("First date").fill(from);
    await dialog.getByLabel("Last date").fill(to);
  };
  const confirm = async (id, success) => {
    await Promise.all([page.waitForURL(/backfills$/), press(dialog, "Start the backfill")]);
    const runs = async () => (await site.api(`GET backfills/${id}`)).runs;
    await eventually("a finished backfill", async () => (await runs()).success === success);
  };
  await open("2026-01-01", "2026-01-03");
  await sees(dialog, "3 new runs");
  assert.match(await dialog.getByRole("row", { name: /mode/ }).innerText(), /fast/);
  await confirm(1, 3);

  await open("2026-01-02", "2026-01-03");
  await dialog.getByLabel("Runs that exist").selectOption("keep");
  await sees(dialog, "Nothing would run");
  assert.ok(await button(dialog, "Start the backfill").isDisabled());
  await site.api("POST workflows/dates/pause", {});
  await dialog.getByLabel("Runs that exist").selectOption("rerun");
  await sees(dialog, "The workflow is paused");
  await site.api("POST workflows/dates/resume", {});
  await confirm(2, 2);
  await page.reload();
  assert.match(await page.getByRole("row", { name: /Backfill 1/ }).innerText(), /3 success/);
  await Promise.all([page.waitForURL(/backfill=1/), follow(page, "Backfill 1")]);
  assert.equal(await section(page, "runs").locator("tbody tr").count(), 3);
});

test("Trigger shows the date, the parameters and a pause, and refuses a mistake", async () => {
  const page = await site.returning("admin");
  await site.api("POST workflows/daily/pause", {});
  await page.goto("/workflows/daily");
  await press(page, "Trigger");
  const dialog = page.getByRole("dialog");
  await sees(dialog, "The workflow is paused");
  assert.match(await dialog.getByRole("row", { name: /region/ }).innerText(), /north/);
  await dialog.getByLabel("Parameters").fill("regoin=south");
  await sees(dialog, "no parameter named `regoin`");
  await site.expectError(/400/);
  assert.ok(await button(dialog, "Start the run").isDisabled());
  await dialog.getByLabel("Business date").fill("2026-03-01");
  await dialog.getByLabel("Ignore dependencies").check();
  await dialog.getByLabel("Parameters").fill("region=south");
  await sees(dialog.getByRole("row", { name: /region/ }), "south");
  await sees(dialog, "It runs 1 task for 2026-03-01.");
  await sees(dialog, "This date has run before");
  assert.equal(await dialog.getByText("The workflow is paused").count(), 0);
  await press(dialog, "Start the run");
  await sees(section(page, "facts"), "region=south");
  // A slow machine may also have previewed the mistake together with the date.
  site.errors = site.errors.filter((error) => !/400/.test(error));
});

test("Trigger warns of a failed run in its period, and of a future date", async () => {
  const page = await site.returning("admin");
  await runFor("Sales", "2026-02-01");
  await page.goto("/workflows/Sales");
  await press(page, "Trigger");
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Business date").fill("2026-02-01");
  await sees(dialog, /from 1 Feb 2026 .* to 2 Feb 2026 /);
  await sees(dialog, "A new run does not mend it");
  await dialog.getByLabel("Business date").fill("2999-03-01");
  await sees(dialog, "This date is in the future");
  assert.equal(await dialog.getByText("This period has a failed run").count(), 0);
});

test("Resume says which ticks are dropped, and cannot be confirmed once it is done", async () => {
  const page = await site.returning("admin");
  await eventually("a missed tick", async () => {
    const { effect } = await site.api("POST workflows/often/resume", { dry_run: true });
    return effect.ticks_passed_over > 1;
  });
  const [first, second] = [page, await page.context().newPage()];
  await first.goto("/workflows/often");
  await press(first, "Resume");
  await sees(first.getByRole("dialog"), /\d+ missed ticks will be passed over/);

  // The second tab's preview is answered only after the first tab has resumed the workflow.
  let release;
  const resumed = new Promise((resolve) => (release = resolve));
  await second.route("**/previews/resume/*", (route) => resumed.then(() => route.continue()));
  await second.goto("/workflows/often");
  await press(second, "Resume");
  await press(first.getByRole("dialog"), "Resume");
  await sees(section(first, "passed-over"), "Some ticks were passed over");
  release();
  await sees(second.getByRole("dialog"), "It is not paused");
  assert.ok(await button(second.getByRole("dialog"), "Resume").isDisabled());
  await site.api("POST workflows/often/pause", {});
});

test("Roll back names the workflows that it removes, and cannot be confirmed twice", async () => {
  const page = await site.returning("admin");
  site.write("workflows/newcomer.yaml", "tasks: {only: {shell: 'true'}}");
  await eventually("a release", async () => (await site.api("GET releases")).items.length === 2);
  const dialog = page.getByRole("dialog");
  const open = async () => {
    await page.goto("/releases/1");
    await press(page, "Roll back to this");
  };
  await open();
  await sees(dialog, "It removes 1 workflow");
  await sees(dialog, "newcomer");
  site.write("workflows/latecomer.yaml", "tasks: {only: {shell: 'true'}}");
  await eventually("a release", async () => (await site.api("GET releases")).items.length === 3);
  await press(dialog, "Roll back");
  await sees(dialog, "what its preview showed");
  await site.expectError(/409/);
  await sees(dialog, "It removes 2 workflows");
  await Promise.all([page.waitForURL(/releases\/4/), press(dialog, "Roll back")]);
  await open();
  await sees(dialog, "has these files already");
  assert.ok(await button(dialog, "Roll back").isDisabled());
});
