// A site that has something on every page. Its names are Chinese, so English words stand out.

import { execFileSync } from "node:child_process";

import { eventually } from "./site.js";

const HOUR = 3_600_000;
const PAST_NIGHTS = 20;

/** The schedule last fired about an hour ago. */
const tick = new Date(Math.floor(Date.now() / HOUR - 1) * HOUR);
const schedule = `schedule: "0 ${tick.getUTCHours()} * * *"\ntimezone: UTC`;

const FILES = {
  "landfall.yaml": "timezone: Asia/Shanghai\npools: {数仓: 2}\n",
  "workflows/订单.yaml": `
${schedule}
owner: 交易
tasks:
  抽取: {shell: 'echo "No space left on device" >&2; exit 1', writes: [订单表], pool: 数仓}
  快照: {shell: "true", sla: {within: 20h}}
  长任务: {shell: echo 开始; sleep 600, pool: {数仓: 2}, needs: 快照}
  排队: {shell: "true", pool: 数仓, needs: 快照, priority: -1}
`,
  "workflows/报表.yaml": `
${schedule}
owner: 财务
tasks:
  汇总: {shell: "true", needs: [{table: 订单表}], reads: [订单表], writes: [日报表]}
  日报: {shell: "true", needs: [汇总], sla: {within: 3h, importance: 5}}
`,
};

/** Synthetic nights. On every fifth, the first task runs long and the report is late. */
function history() {
  const rows = ["workflow,task,scheduled_at,started_at,ended_at"];
  for (let night = 1; night <= PAST_NIGHTS; night++) {
    const time = (hours) => new Date(+tick + (hours - 24 * night) * HOUR).toISOString();
    const end = night % 5 === 0 ? 3 : 0.5 + night / 100;
    const attempts = [
      ["订单,抽取", 0, end],
      ["订单,快照", 0, 0.0002],
      ["报表,汇总", end, end + 0.2],
      ["报表,日报", end + 0.2, end + 0.3],
    ];
    for (const [task, from, to] of attempts) rows.push([task, ...[0, from, to].map(time)].join());
  }
  return rows.join("\n");
}

export async function openShop(site) {
  for (const [name, text] of Object.entries(FILES)) site.write(name, text);
  site.write("open-history.csv", history());
  const words = ["import", site.folder, "--history", `${site.folder}/open-history.csv`];
  execFileSync(process.env.LANDFALL, words, { stdio: "pipe" });
  await site.start(FILES);
  site.write("说明.txt", "第二版\n");
  const has = (list, count) => async () => (await site.api(`GET ${list}`)).items.length >= count;
  await eventually("a second release", has("releases", 2));
  for (const workflow of ["订单", "报表"]) await site.trigger(workflow);
  await site.api("POST silences", { matchers: ["task=其他"], duration: "1h", comment: "维护" });
  await site.api("POST tokens", { name: "监控", user: "admin" });
  await eventually("alerts", has("alerts", 2));
  await eventually("a risk", has("risks", 1));
  await eventually("an outcome", has("sla-outcomes", 1));
}
