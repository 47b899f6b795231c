// What axe-core finds on a page, and which of its controls a keyboard misses.

import axe from "axe-core";

export async function seriousFaults(page) {
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  const faults = [];
  // Only colours differ between the themes.
  const rules = { light: undefined, dark: ["color-contrast", "link-in-text-block"] };
  for (const [colorScheme, runOnly] of Object.entries(rules)) {
    await page.emulateMedia({ colorScheme });
    const options = { runOnly, resultTypes: ["violations"], preload: false };
    const { violations } = await page.evaluate((it) => window.axe.run(it), options);
    for (const { id, impact, nodes } of violations) {
      const isSerious = ["serious", "critical"].includes(impact);
      if (isSerious) faults.push(`${colorScheme} ${id} ${nodes[0].html}`);
    }
  }
  await page.emulateMedia({ colorScheme: "light" });
  return faults;
}

/** Presses Tab all the way round, and gives the controls that never showed the focus. */
export async function missedByKeyboard(page) {
  const count = await page.evaluate(() => {
    const within = document.querySelector("dialog[open]") ?? document;
    const all = within.querySelectorAll("a[href], button, input, select, textarea, [tabindex]");
    // Arrow keys move between tabs.
    const isControl = (it) => it.checkVisibility() && !it.disabled && it.tabIndex >= 0;
    window.missed = new Set([...all].filter(isControl));
    const see = (it) => {
      const isOutlined = getComputedStyle(it).outlineStyle !== "none";
      if (isOutlined || it.matches("input, textarea")) window.missed.delete(it);
    };
    document.addEventListener("focusin", ({ target }) => see(target));
    return window.missed.size;
  });
  // The page replaces sections that change, and their new controls are not tracked.
  const missed = () =>
    page.evaluate(() => [...window.missed].flatMap((it) => (it.isConnected ? it.outerHTML : [])));
  for (let round = 0; round < 4 && (await missed()).length > 0; round++) {
    for (let step = 0; step <= count; step++) await page.keyboard.press("Tab");
  }
  return missed();
}
