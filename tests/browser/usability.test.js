// Every page in Chinese, by keyboard, and under axe-core in both themes.

import assert from "node:assert/strict";
import { after, afterEach, before, test } from "node:test";

import { missedByKeyboard, seriousFaults } from "./accessibility.js";
import { KINDS, crawl } from "./crawl.js";
import { openShop } from "./shop.js";
import { PASSWORD, Site, press, section, sees } from "./site.js";

/** Names, units, and words that users type. */
const UNTRANSLATED = `Landfall English SLA CPU CSV CST UTC Asia Shanghai API Markdown Prometheus
  KiB MiB GiB admin viewer operator publisher local default shell yaml txt landfall clear
  boost rerun confirm catch_up git`.split(/\s+/);

const site = new Site();
before(() => openShop(site));
afterEach(() => site.settle());
after(() => site.stop());

/** Opens each different dialog of a page by keyboard, and closes it again. */
async function inEachDialog(page, seen, look) {
  for (const button of await page.locator("[data-opens]").all()) {
    const url = await button.evaluate((it) => it.nextElementSibling.lastChild.dataset.url);
    const kind = `${await button.textContent()} ${url.split("/").length}`;
    if (seen.has(kind)) continue;
    seen.add(kind);
    await button.press("Enter");
    await page.locator("dialog[open]:not(:has([aria-busy=true]))").waitFor();
    await look();
    await page.keyboard.press("Escape");
    assert.ok(await button.evaluate((it) => it === document.activeElement), kind);
  }
}

/** Also in tooltips and labels, but not in code, logs, the examples under fields or inputs. */
const englishWords = (page) =>
  page.evaluate(() => {
    const body = document.body.cloneNode(true);
    const left = `code, pre, textarea, noscript, time small, dialog:not([open]), [role=tab],
      label small, #audit-section td:last-child`;
    body.querySelectorAll(left).forEach((it) => it.remove());
    const labels = [...body.querySelectorAll(":not(time)")].flatMap((it) =>
      ["title", "aria-label", "data-empty"].map((name) => it.getAttribute(name) ?? ""),
    );
    const walker = document.createTreeWalker(body, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) labels.push(walker.currentNode.data);
    // Paths, ids and host names are left out.
    const text = labels.join(" ").replace(/\/api\/\S+|\b(?=[\w-]*\d)[\w-]{8,}/g, "");
    return text.match(/[A-Za-z_]{2,}|(?<=\d)[dhms]\b/g) ?? [];
  });

test("the pages follow the browser's language until the switch is pressed", async () => {
  const page = await site.stranger({ locale: "zh-CN" });
  await page.goto("/");
  await page.getByLabel("用户").fill("admin");
  await page.getByLabel("密码").fill("not the password");
  await press(page, "登录");
  await sees(page.getByRole("alert"), "用户名或密码错误");
  await site.expectError(/401/);
  await page.getByLabel("密码").fill(PASSWORD);
  await press(page, "登录");
  await sees(section(page, "trouble"), "订单/抽取 已失败：磁盘已满");
  await sees(section(page, "trouble"), "修复 订单/抽取 后将其重跑");
  await page.goto("/workflows/报表/tasks/日报");
  await sees(section(page, "settings"), "3小时内");
  await sees(section(page, "durations"), /\d+月\d+日/);

  await press(page, "English");
  await sees(section(page, "settings"), "within 3h");
  await page.goto("/");
  await sees(section(page, "trouble"), "订单/抽取 has failed: Disk full");
  await press(page, "中文");
  await page.locator("html[lang=zh-Hans]").waitFor();

  // A switch in another tab leaves this one in its own language.
  await page.goto("/edit?workflow=报表");
  await page.context().addCookies([{ name: "landfall_language", value: "en", url: site.url }]);
  await page.getByRole("textbox", { name: "workflows/报表.yaml" }).fill("tasks: {a: {retries: 三}}");
  await sees(section(page, "editor"), "应为 0 至 10000 的整数");
});

test("every page and dialog is in Chinese, and fits a phone", async () => {
  const page = await site.visitor("admin", { viewport: { width: 375, height: 700 } });
  await press(page, "中文");
  await page.locator("html[lang=zh-Hans]").waitFor();
  const [worker] = (await site.api("GET workers")).items;
  const known = new Set([...UNTRANSLATED, ...`${worker.name} ${worker.host}`.split(/\W|\d/)]);
  const [found, dialogs] = [new Set(), new Set()];
  const seen = await crawl(page, site.url, async (address) => {
    const look = async () => {
      const words = (await englishWords(page)).filter((word) => !known.has(word));
      if (words.length > 0) found.add(`${decodeURI(address)}: ${words.join(" ")}`);
    };
    await look();
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375, address);
    await inEachDialog(page, dialogs, look);
  });
  assert.deepEqual(seen, KINDS);
  assert.deepEqual([...found], []);
});

test("every control is reached by keyboard, and axe-core finds no serious fault", async () => {
  const [faults, dialogs] = [new Set(), new Set()];
  const check = async (page) => {
    const found = [...(await seriousFaults(page)), ...(await missedByKeyboard(page))];
    found.forEach((fault) => faults.add(`${decodeURI(page.url())}: ${fault}`));
  };
  const stranger = await site.stranger();
  await stranger.goto("/login");
  await check(stranger);
  await stranger.evaluate(() => {
    const planted = document.querySelector("main").appendChild(document.createElement("button"));
    planted.style.outline = "none";
  });
  assert.match((await seriousFaults(stranger)).join(), /button-name/);
  assert.equal((await missedByKeyboard(stranger)).length, 1);

  const page = await site.visitor("admin");
  const look = async () => {
    await check(page);
    await inEachDialog(page, dialogs, () => check(page));
  };
  assert.deepEqual(await crawl(page, site.url, look, 1), KINDS);
  await page.goto("/edit?workflow=报表");
  await sees(section(page, "editor"), "Valid");
  await check(page);
  assert.deepEqual([...faults], []);
});

test("a failed task is found and marked by keyboard alone", async () => {
  const page = await site.stranger();
  const { keyboard } = page;
  async function choose(name) {
    await page.getByText(name, { exact: true }).first().waitFor();
    const isThere = () => page.evaluate((it) => document.activeElement.textContent === it, name);
    for (let step = 0; !(await isThere()); step++) {
      assert.ok(step < 100, `Tab never reaches ${name}`);
      await keyboard.press("Tab");
    }
    await keyboard.press("Enter");
  }
  await page.goto("/");
  await page.locator("input:focus").waitFor();
  await keyboard.type("admin");
  await keyboard.press("Tab");
  await keyboard.type(`${PASSWORD}\n`);
  await choose("Skip to the content");
  await choose("订单/抽取");
  await choose("Mark");
  await keyboard.type("Skipped");
  await choose("Mark");
  await sees(page.locator(".title"), "Skipped");

  await page.goto("/alerts/deliveries");
  await page.getByLabel("State").focus();
  for (const key of ["ArrowDown", "ArrowDown", "Tab", "Enter"]) await keyboard.press(key);
  await page.waitForURL(/status=pending/);
});
