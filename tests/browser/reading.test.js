// Logs, graphs, answers and filters show what is true now.

import assert from "node:assert/strict";
import { after, afterEach, before, test } from "node:test";

import { Site, eventually, follow, press, section, sees } from "./site.js";

const many = (count, line) => Array.from({ length: count }, (_, at) => line(at + 10)).join("\n");
const reader = (at) =>
  `  reader${at}: {shell: "true", needs: [source], reads: [hub.source], writes: [hub.t${at}]}`;
const gate = (name) => `until test -e $HERE/open-${name}; do sleep 0.05; done`;

const site = new Site();
before(() =>
  site.start({
    "workflows/talk.yaml": String.raw`
tasks:
  pieces:
    shell: |
      printf '10%%\r20%%\r'; ${gate(1)}
      printf '\n\033[1;3'; ${gate(2)}
      printf '1mred\033[0m \346\225'; ${gate(3)}
      printf '\260\346\215\256\ndone'; ${gate(4)}
  long:
    shell: |
      yes 数 | head -n 50000 | tr -d '\n' || true
      echo; ${gate(4)}
`,
    "workflows/hub.yaml": `
tasks:
  source: {shell: "true", writes: [hub.source]}
${many(87, reader)}
`,
    "workflows/sink.yaml": `
tasks:
  all: {shell: "true", needs: [${many(20, (at) => `hub/reader${at},`).replaceAll("\n", " ")}]}
`,
    "workflows/broken.yaml": `
tasks:
  fail: {shell: "echo No space left on device; exit 3"}
`,
    "workflows/promised.yaml": `
tasks:
  slow: {shell: "${gate(5)}", sla: {within: 1h}}
  never: {shell: "true", if: "ds == '2000-01-01'", sla: {within: 1h}}
`,
    "workflows/spread.yaml": `
tasks:
  list: {shell: 'echo ''names=["a","b"]'' >> "$LANDFALL_OUTPUT"'}
  each: {for_each: "{{ outputs.list.names }}", needs: list, shell: "true"}
  last: {shell: "true", needs: each}
`,
  }),
);
afterEach(() => site.settle());
after(() => site.stop());

const reaches = (run, task, state) =>
  eventually(`${task} ${state}`, async () => {
    return (await site.api(`GET runs/${run}/instances/${task}`)).state === state;
  });

test("a log reads the same live as afterwards, wherever its output is split", async () => {
  const page = await site.returning("viewer");
  const run = await site.trigger("talk");
  const log = page.locator(".log");
  const shows = (text) =>
    eventually(JSON.stringify(text), async () => (await log.textContent()) === text);
  await reaches(run, "pieces", "running");
  await page.goto(`/runs/${run}/tasks/pieces`);
  await shows("10%\n20%");
  const whole = "10%\n20%\nred 数据\ndone";
  for (const [step, text] of ["10%\n20%\n", "10%\n20%\nred ", whole].entries()) {
    site.write(`open-${step + 1}`, "");
    await shows(text);
  }

  await page.goto(`/runs/${run}/tasks/long`);
  await sees(section(page, "log"), "Only the end is shown");
  assert.match(await log.textContent(), /^数{40000,}\n$/);
  site.write("open-4", "");
  await site.awaitSuccess(run);
  await page.goto(`/runs/${run}/tasks/pieces`);
  await shows(whole);
});

test("what a graph leaves out is one click away", async () => {
  const page = await site.returning("viewer");
  for (const [path, more, first] of [
    ["/workflows/hub/tasks/source", "79 more", "hub/reader18"],
    ["/workflows/sink", "4 more", "hub/reader26"],
    ["/tables/hub.source", "79 more", "hub.t18"],
  ]) {
    await page.goto(path);
    await follow(section(page, "graph"), more);
    await follow(section(page, "more"), first);
    await sees(page.locator("h1"), first.replace("hub/", ""));
  }
});

test("a cleared task no longer shows its old error, which stays with its attempt", async () => {
  const page = await site.returning("admin");
  const run = await site.trigger("broken");
  await page.goto(`/runs/${run}/tasks/fail`);
  await sees(section(page, "diagnosis"), "Attempt 1");
  await site.api("POST workflows/broken/pause", {});
  await press(page, "Clear");
  await press(page, "Clear and run again");
  await sees(page.locator(".title"), "Waiting");
  assert.equal(await section(page, "diagnosis").count(), 0);
  assert.doesNotMatch(await page.locator("main").innerText(), /No space left/);
  await follow(section(page, "attempts"), "Attempt 1");
  await sees(section(page, "diagnosis"), "Attempt 1");

  await page.goto(`/runs/${run}`);
  await press(page, "Clear");
  await page.getByLabel("Start only from what failed").check();
  await sees(page.getByRole("dialog"), "Nothing would run");
  assert.ok(await page.getByRole("button", { name: "Clear and run again" }).isDisabled());
});

test("a skipped task has an SLA page, and a refused what-if removes the last answer", async () => {
  const page = await site.returning("viewer");
  await page.goto("/slas/promised/never");
  await sees(page, "It has no run yet");
  const run = await site.trigger("promised");
  await reaches(run, "never", "skipped");

  await eventually("a what-if form", async () => {
    await page.goto("/slas/promised/slow");
    return section(page, "what-if").count();
  });
  await press(page, "Simulate");
  await section(page, "comparison").waitFor();
  await page.getByLabel("Task, table, pool or worker").fill("promised/nothing");
  await press(page, "Simulate");
  await section(page, "what-if").getByRole("alert").waitFor();
  await site.expectError(/40[04]/);
  assert.equal(await section(page, "comparison").count(), 0);

  site.write("open-5", "");
  await site.awaitSuccess(run);
  await page.goto(`/runs/${run}`);
  await follow(section(page, "instances").getByRole("row", { name: /never/ }), "SLA");
  await sees(section(page, "summary"), "so it has no deadline to meet");
  await sees(page.locator(".title"), "Skipped");
  await page.goto("/slas/promised/never");
  await sees(page.locator(".title"), "Skipped");
});

test("after Back, a filter's controls agree with its list", async () => {
  const page = await site.returning("viewer");
  await page.goto("/runs?state=success");
  const [state, search] = [page.getByLabel("State"), page.getByLabel("Workflow or task")];
  await search.fill("talk");
  await Promise.all([page.waitForURL(/state=failed/), state.selectOption("failed")]);
  await page.goBack();
  await sees(section(page, "runs"), "Success");
  assert.deepEqual([await state.inputValue(), await search.inputValue()], ["success", ""]);

  // A browser that keeps the whole page in memory only announces that it is shown again.
  await search.fill("talk");
  await page.evaluate(() => {
    globalThis.dispatchEvent(new globalThis.PageTransitionEvent("pageshow", { persisted: true }));
  });
  assert.equal(await search.inputValue(), "");
});

test("the items of a list are next to their task", async () => {
  const page = await site.returning("viewer");
  const run = await site.trigger("spread");
  await site.awaitSuccess(run);
  await page.goto(`/runs/${run}`);
  const links = section(page, "instances").locator("tbody tr > :first-child a");
  assert.deepEqual(await links.allTextContents(), ["list", "each", "each[a]", "each[b]", "last"]);
});
