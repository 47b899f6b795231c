// The editor says what is wrong where it is, tests honestly, and merges what others publish.

import assert from "node:assert/strict";
import { after, afterEach, before, test } from "node:test";

import { seriousFaults } from "./accessibility.js";
import { PASSWORD, Site, eventually, press, section, sees } from "./site.js";

const query = (name) =>
  `owner: trade\ntasks:\n  total:\n    sql: {connection: mart, file: sql/${name}.sql}\n`;
const SQL = "-- first\nSELECT\n  1 AS one,\n  2 AS two,\n  3 AS three\n";
const COUNT = `tasks:
  load:
    shell: echo rows=7 >> "$LANDFALL_OUTPUT"
  show:
    shell: echo "got {{ outputs.load.rows }} rows"
    needs: [load]
    if: outputs.load.rows > 5
`;

const site = new Site();
before(() => {
  const each = ["sales", "broken", "shared"].flatMap((name) => [
    [`workflows/${name}.yaml`, query(name)],
    [`sql/${name}.sql`, SQL],
  ]);
  return site.start({ ...Object.fromEntries(each), "workflows/count.yaml": COUNT });
});
afterEach(() => site.settle());
after(() => site.stop());

const file = (page, path) => page.getByRole("textbox", { name: path, exact: true });
const tab = (page, path) => page.getByRole("tab", { name: path });
const notes = (page) => page.locator(".notes");
const valid = (page) => notes(page).getByText("Valid", { exact: true });
const newest = async () => (await site.api("GET releases")).items[0];
const hasFocus = (locator) => locator.evaluate((it) => it === document.activeElement);

/** By user, since a login takes longer than most of these tests. */
const sessions = {};

async function edit(workflow, user = "admin") {
  const storageState = sessions[user];
  const page = await (storageState ? site.stranger({ storageState }) : site.visitor(user));
  sessions[user] ??= await page.context().storageState();
  await page.goto(`/edit?workflow=${workflow}`);
  await notes(page).locator(".badge").waitFor();
  return page;
}

async function type(page, path, text) {
  await tab(page, path).click();
  await file(page, path).fill(text);
}

async function open(page, path) {
  await page.getByLabel("Path of a file").fill(path);
  await page.keyboard.press("Enter");
  await file(page, path).waitFor();
}

async function publish(page) {
  await valid(page).waitFor();
  await press(page, "Publish");
  await page.waitForURL(/releases/);
}

async function assertAccessible(page) {
  await page.locator("#draft-section[aria-busy=false]").waitFor({ state: "attached" });
  assert.deepEqual(await seriousFaults(page), []);
}

test("a template's error is shown at the line of its SQL file", async () => {
  const page = await edit("sales");
  await type(page, "sql/sales.sql", SQL.replace("1 AS", "{{ dss }} AS"));
  await sees(notes(page), "did you mean `ds`?");
  assert.equal(await page.locator(".gutter .bad").textContent(), "3");
  await tab(page, "workflows/sales.yaml").click();
  assert.equal(await page.locator(".gutter .bad").count(), 0);
  await press(page, "sql/sales.sql:3");
  await page.keyboard.press("Delete");
  assert.match(await file(page, "sql/sales.sql").inputValue(), /\{\{ ss \}\}/);
});

test("a workflow that is invalid on disk shows its error until it is fixed", async () => {
  site.write("workflows/broken.yaml", `${query("broken")}    retrys: 2\n`);
  await eventually("a release with the error", async () => (await newest()).problems.length);
  const page = await edit("broken");
  await sees(notes(page), "unknown key `retrys`");
  await type(page, "sql/broken.sql", "SELECT 2\n");
  await sees(notes(page), "would not get this edit");
  assert.equal(await valid(page).count(), 0);
  await press(page, "Publish");
  await sees(section(page, "publish"), "unknown key `retrys`");
  await site.expectError(/422/);
  assert.equal(site.read("sql/broken.sql"), SQL);

  await type(page, "workflows/broken.yaml", query("broken"));
  await publish(page);
  assert.equal(site.read("sql/broken.sql"), "SELECT 2\n");
});

test("a test run is out of date once the text changes, and takes no release number", async () => {
  const [page, before] = [await edit("sales"), await newest()];
  const result = section(page, "test");
  await type(page, "sql/sales.sql", "SELECT 42\n");
  await sees(section(page, "changes"), "+SELECT 42");
  await press(page, "Run the test");
  const colour = () => result.locator(".badge").evaluate((it) => getComputedStyle(it).color);
  await sees(result, "Success");
  const green = await colour();

  await file(page, "sql/sales.sql").fill("SELECT {{ 43");
  await sees(result, "Out of date");
  await sees(notes(page), "1 error");
  assert.notEqual(await colour(), green);
  await assertAccessible(page);
  await file(page, "sql/sales.sql").fill("SELECT 42\n");
  await result.getByText("Out of date").waitFor({ state: "detached" });
  assert.equal(await colour(), green);
  await publish(page);
  assert.equal((await newest()).id, before.id + 1);
});

test("what someone else has published is shown, and merged without loss", async () => {
  const path = "sql/shared.sql";
  const theirs = async (text, note) => {
    const edits = [{ path, text }];
    const draft = { base: (await newest()).id, edits, note };
    return (await site.api("POST draft/publish", draft)).release;
  };
  const page = await edit("shared");
  await type(page, path, SQL.replace("three", "mine"));
  await valid(page).waitFor();
  const first = await theirs(SQL.replace("first", "theirs"), "Reword the comment");
  await sees(notes(page), "Needs a merge");
  for (const text of [first.created_by, "Reword the comment", "+-- theirs"]) {
    await sees(section(page, "newer"), text);
  }
  await assertAccessible(page);
  await press(page, "Merge");
  await valid(page).waitFor();
  const merged = SQL.replace("first", "theirs").replace("three", "mine");
  assert.equal(await file(page, path).inputValue(), merged);

  const second = await theirs(merged.replace("mine", "other"), "Rename a column");
  await press(page, "Merge");
  await sees(notes(page), "a conflict from a merge is not resolved");
  const conflict = await file(page, path).inputValue();
  assert.match(conflict, /<{7} your draft\n {2}3 AS mine\n={7}\n {2}3 AS other\n>{7} release/);
  await sees(page.locator("#heading"), `Release ${second.id}`);
  await press(page, "Publish");
  await sees(section(page, "publish"), "not resolved");
  await site.expectError(/422/);
  await assertAccessible(page);

  await press(page, "Keep theirs");
  assert.equal(await file(page, path).inputValue(), merged.replace("mine", "other"));
  await page.keyboard.press("Control+z");
  assert.equal(await file(page, path).inputValue(), conflict);
  await press(page, "Keep mine");
  await publish(page);
  assert.equal(site.read(path), merged);
});

test("a draft that Publish would refuse says so while it is typed", async () => {
  await site.api("POST users", { name: "ads", password: PASSWORD, roles: ["publisher:ads"] });
  const outsider = await edit("sales", "ads");
  await type(outsider, "workflows/sales.yaml", `${query("sales")}    retries: 1\n`);
  await sees(notes(outsider), /may not act for trade|not isolated/);
  assert.equal(await valid(outsider).count(), 0);

  const page = await edit("sales");
  await open(page, "opening.txt");
  await page.keyboard.type("ignored");
  assert.equal(await valid(page).count(), 0, "the last verdict does not stand while typing");
  await sees(notes(page), "opening.txt is hidden, ignored");
  await sees(notes(page), "Cannot be published");
});

test("a mistyped path publishes nothing, and tabs are chosen and closed by keyboard", async () => {
  const page = await edit("sales");
  const keys = async (...all) => {
    for (const key of all) await page.keyboard.press(key);
  };
  const tabs = () => page.locator("[role=tab] > :first-child").allTextContents();
  await open(page, "sql/unwanted.sql");
  await page.keyboard.type("SELECT 0");
  await open(page, "sql/slaes.sql");
  await sees(section(page, "editor"), "The project has no such file");

  await keys("Shift+Tab", "ArrowLeft");
  assert.ok(await hasFocus(tab(page, "sql/unwanted.sql")));
  page.once("dialog", (dialog) => dialog.dismiss());
  await keys("Delete");
  assert.equal((await tabs())[2], "sql/unwanted.sql •");
  page.once("dialog", (dialog) => dialog.accept());
  await keys("Delete", "Home");
  assert.deepEqual(await tabs(), ["workflows/sales.yaml", "sql/sales.sql", "sql/slaes.sql"]);
  await keys("Tab", "Control+End");
  await page.keyboard.type("# typed");
  await keys("Tab");
  assert.ok(await hasFocus(page.getByLabel("Path of a file")), "Tab leaves the text");
  await tab(page, "sql/sales.sql").getByTitle("Close this tab").click();
  assert.deepEqual(await tabs(), ["workflows/sales.yaml •", "sql/slaes.sql"]);

  await publish(page);
  const { files } = await site.api(`GET releases/${(await newest()).id}/diff`);
  assert.deepEqual(files.map((it) => it.path), ["workflows/sales.yaml"]);
  assert.throws(() => site.read("sql/slaes.sql"), /ENOENT/);
});

test("a file that is not edited follows a release, which outdates a test run", async () => {
  const page = await edit("sales");
  await press(page, "Run the test");
  await sees(section(page, "test"), "Success");
  const edits = [{ path: "sql/sales.sql", text: "SELECT 'newer'\n" }];
  await site.api("POST draft/publish", { base: (await newest()).id, edits });
  await sees(section(page, "test"), "Out of date");
  await tab(page, "sql/sales.sql").click();
  const shown = () => file(page, "sql/sales.sql").inputValue();
  await eventually("the newer text", async () => (await shown()) === edits[0].text);
});

test("a test run takes the last real outputs, or typed ones", async () => {
  const run = await site.trigger("count");
  await site.awaitSuccess(run);
  const page = await edit("count");
  await page.getByLabel("Task").first().selectOption("count/show");
  await press(page, "Run the test");
  await sees(section(page, "log"), "got 7 rows");
  await sees(section(page, "test-inputs"), `Run ${run}`);

  await page.getByLabel("Upstream outputs").fill("load.rows=2");
  await type(page, "workflows/count.yaml", COUNT.replace("got", "now"));
  await sees(section(page, "changes"), "now");
  await press(page, "Run the test");
  await sees(section(page, "log"), "now 2 rows");
  await sees(section(page, "test-inputs"), "Typed in");
  await sees(section(page, "test-inputs"), "a real run would skip the task");
  await assertAccessible(page);

  await page.getByLabel("Upstream outputs").fill("lode.rows=2");
  await sees(section(page, "test"), "Out of date");
  await press(page, "Run the test");
  await sees(section(page, "test").getByRole("alert"), "lode");
  await site.expectError(/4\d\d/);
  assert.equal(await section(page, "log").count(), 0);
});
